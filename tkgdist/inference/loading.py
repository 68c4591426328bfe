"""Constructs a `TrainedModel` from a saved model's files."""

from dataclasses import replace

import torch

from tkgdist.errors import UserError
from tkgdist.inference.model_files import find_model_directory, read_model
from tkgdist.inference.trained_model import Location, TrainedModel
from tkgdist.models import MODELS, build_model
from tkgdist.storage.paths import StoragePath


def load(run: Location | StoragePath, model: str | type | None = None) -> TrainedModel:
    """Load a saved model on the CPU.

    Args:
        run: Path or URI of a run directory, or of its `model/` directory.
        model: The model class, or its `module:Name`. Required if the run was trained with a
            custom class, because loading never imports a class that only the files name.

    Returns:
        The model, in evaluation mode.

    Raises:
        UserError: If `run` contains no model, a file is corrupt, the format is newer than this
            release supports, or `model` is missing or does not match the weights.
    """
    directory = run if isinstance(run, StoragePath) else StoragePath.from_location(run)
    model_directory = find_model_directory(directory)
    saved, weights = read_model(model_directory)
    name = _resolve_model_name(model, saved.config.model.name, model_directory)
    network = build_model(saved.graph, replace(saved.config.model, name=name), saved.config.seed)
    try:
        network.load_state_dict({key: torch.from_numpy(array) for key, array in weights.items()})
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"The weights in {model_directory} do not match the model {name!r}. {cause}"
        ) from None
    network.backoff_parameters = saved.backoff
    return TrainedModel(network.eval(), saved, directory)


def _resolve_model_name(
    requested: str | type | None, saved_name: str, directory: StoragePath
) -> str:
    if isinstance(requested, type):
        return f"{requested.__module__}:{requested.__qualname__}"
    if requested is None:
        if saved_name not in MODELS:
            raise UserError(
                f"{directory} was trained with the custom class {saved_name!r}, which is not "
                f"imported automatically. If you trust that code, add --model {saved_name} "
                "(in Python, model=...)."
            )
        return saved_name
    if requested != saved_name and (saved_name in MODELS or requested in MODELS):
        raise UserError(f"{directory} contains the model {saved_name!r}, not {requested!r}.")
    return requested
