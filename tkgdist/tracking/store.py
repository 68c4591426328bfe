"""Which MLflow store a run uses. Imports no MLflow, so that a wrong URI is rejected at once."""

import os
import shlex
from urllib.parse import urlsplit

from tkgdist.config.schema import TrackingSettings
from tkgdist.errors import UserError
from tkgdist.utils.redaction import redact_uri

_SERVERS = ("http", "https")
_DATABASES = ("postgresql", "mysql", "mssql", "databricks")


def resolve_store_uri(settings: TrackingSettings) -> str:
    """Return the tracking URI, with any path made absolute."""
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlruns"
    if is_networked(uri) or uri.startswith("file:/"):
        return uri
    if uri.startswith("sqlite:///"):
        return "sqlite:///" + os.path.abspath(uri.removeprefix("sqlite:///"))
    if urlsplit(uri).scheme in ("", "file"):
        return os.path.abspath(os.path.expanduser(uri.removeprefix("file:")))
    raise UserError(
        f"MLflow cannot keep runs at {redact_uri(uri)}. Set tracking.uri to a directory, to "
        "sqlite:///FILE, to a database, or to a tracking server such as http://HOST:5000."
    )


def is_networked(uri: str) -> bool:
    return uri == "databricks" or urlsplit(uri).scheme.partition("+")[0] in _SERVERS + _DATABASES


def format_run_link(uri: str, experiment_id: str | None, run_id: str | None) -> str | None:
    """Return the URL of the run's page, or the command that serves it."""
    if run_id is None:
        return None
    if urlsplit(uri).scheme in _SERVERS:
        return f"{redact_uri(uri).rstrip('/')}/#/experiments/{experiment_id}/runs/{run_id}"
    if uri == os.path.abspath("mlruns"):
        return "mlflow ui"
    return f"mlflow ui --backend-store-uri {shlex.quote(redact_uri(uri))}"
