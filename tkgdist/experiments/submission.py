"""Validating a command on the client, and turning it into the call that a Ray job makes."""

import os
from typing import Any

from tkgdist.errors import UserError
from tkgdist.experiments.runner import build_experiment
from tkgdist.experiments.spec import (
    ExperimentSpec,
    collect_values,
    get_absolute_source,
    list_custom_classes,
)
from tkgdist.storage.run_directory import make_run_name
from tkgdist.tracking.store import is_networked, resolve_store_uri

_CONFIG_OPTIONS = ("config", "model", "workers", "settings")


def build_job_call(command: Any, options: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the call to `tkgdist.api` as JSON, and the custom classes that it names."""
    options = dict(options)
    if options.pop("address"):
        raise UserError("A job runs on the cluster that it is sent to. Give --address before `--`.")
    data, verbose, custom_classes = options.pop("data"), options.pop("verbose"), []
    values = collect_values(None, **{name: options.pop(name, None) for name in _CONFIG_OPTIONS})
    if command != "resume":
        if not (data := data or values.get("dataset")):
            raise UserError("submit needs DATA: a URI, a path that the cluster sees, or a name.")
        tracking_uri = os.environ.get("MLFLOW_TRACKING_URI", "")
        if is_networked(tracking_uri) and not values.get("tracking.uri"):
            values["tracking.uri"] = tracking_uri
        out = options.pop("out") or f"runs/{make_run_name(command)}"
        spec = ExperimentSpec.from_options(command, values, options)
        resolve_store_uri(spec.get_tracking_settings())
        custom_classes = list_custom_classes(build_experiment(spec).configs)
        options = (spec.options or options) | {"out": out}
    # A job has its own working directory. "~" is left for the cluster to expand.
    if data and not data.startswith("~"):
        data = get_absolute_source(data)
    options |= {"data": data, "settings": values, "verbose": verbose}
    return {"command": command, "options": options}, custom_classes
