"""A saved model as an MLflow pyfunc, for `mlflow models serve`.

Logged models store this module's path, so it must not be renamed.
"""

import os
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from tkgdist.config.schema import ROLES
from tkgdist.errors import UserError
from tkgdist.inference import TrainedModel, load
from tkgdist.inference.model_files import (
    DATA_FILES,
    MANIFEST_FILE,
    load_held_out_facts,
    read_model,
    save_model,
)
from tkgdist.inference.trained_model import DEFAULT_TOP
from tkgdist.storage.formats import MODEL_FORMAT
from tkgdist.storage.paths import StoragePath
from tkgdist.version import __version__


def write_mlflow_model(model_directory: StoragePath, output_directory: str) -> None:
    """Write a saved model in MLflow's pyfunc format, without pickle.

    Args:
        model_directory: A run's `model/` directory.
        output_directory: A local directory that is empty or does not exist.
    """
    manifest = model_directory.read_json(MANIFEST_FILE)
    has_integer_times = manifest["axis"]["unit"] == "integer"
    with TemporaryDirectory() as temp_directory:
        staging_directory = StoragePath.from_location(temp_directory) / "model"
        if manifest["format"] == MODEL_FORMAT:
            for name in (*DATA_FILES, MANIFEST_FILE):
                staging_directory.write(name, model_directory.read(name))
        else:  # The current format includes the held-out facts that forecasting requires.
            saved, weights = read_model(model_directory)
            graph = load_held_out_facts(model_directory.parent, saved)
            save_model(staging_directory, graph, saved.config, weights, None)
        mlflow.pyfunc.save_model(
            output_directory,
            loader_module=__name__,
            data_path=staging_directory.path,
            signature=_build_signature("long" if has_integer_times else "string"),
            pip_requirements=[f"tkgdist=={__version__}"],
        )


def _build_signature(time_type: str) -> ModelSignature:
    def make_fact_columns(optional_entities: bool) -> list[ColSpec]:
        return [
            ColSpec("string", "head", optional=optional_entities),
            ColSpec("string", "relation"),
            ColSpec("string", "tail", optional=optional_entities),
            ColSpec(time_type, "time"),
        ]

    inputs = [
        *make_fact_columns(optional_entities=True),
        ColSpec("long", "top", optional=True),
        ColSpec("boolean", "exclude_known", optional=True),
    ]
    outputs = [
        ColSpec("long", "query"),
        ColSpec("long", "rank"),
        *make_fact_columns(optional_entities=False),
        ColSpec("double", "score"),
        ColSpec("boolean", "known"),
    ]
    return ModelSignature(Schema(inputs), Schema(outputs))


class _PyfuncModel:
    def __init__(self, model: TrainedModel) -> None:
        self.model = model

    def predict(self, request: pd.DataFrame) -> pd.DataFrame:
        """Return the predictions for the queries in `request`. A UserError becomes HTTP 400."""
        try:
            predictions = self.model.predict(
                queries=request.reindex(columns=ROLES),
                top=int(_get_option(request, "top", DEFAULT_TOP)),
                exclude_known=bool(_get_option(request, "exclude_known", False)),
            )
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return predictions.to_pandas()


def _get_option(request: pd.DataFrame, name: str, default: int) -> int:
    """MLflow 2.4 has no inference parameters, so an option is passed as a constant column."""
    values = set(request.get(name, ())) or {default}
    if len(values) > 1:
        raise UserError(f"All queries of a request must have the same {name!r}.")
    return values.pop()


def _load_pyfunc(path: str) -> _PyfuncModel:
    """MLflow's entry point. $TKGDIST_MODEL is the equivalent of `--model module:Name`."""
    return _PyfuncModel(load(path, os.environ.get("TKGDIST_MODEL") or None))
