"""Loading a saved model, and prediction, evaluation and export. Imports neither Ray nor MLflow."""

from tkgdist.inference.evaluation import EvaluationResult
from tkgdist.inference.export import ExportResult
from tkgdist.inference.loading import load
from tkgdist.inference.trained_model import TrainedModel

__all__ = ["EvaluationResult", "ExportResult", "TrainedModel", "load"]
