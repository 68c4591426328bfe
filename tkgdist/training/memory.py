"""An estimate of a worker's peak memory that does not allocate the model."""

from dataclasses import replace

from tkgdist.config.schema import TrainerConfig
from tkgdist.evaluation.scoring import estimate_ranking_bytes
from tkgdist.graph import HEAD, TAIL, Graph
from tkgdist.models import Model, build_model
from tkgdist.training.optimizer import OPTIMIZERS

_LIBRARY_BYTES = 500 * 2**20
_BYTES_PER_FACT = 280  # The facts, their order in a pass, the filter index and the adjacency.
_BYTES_PER_EVIDENCE_FACT = 400
_BYTES_PER_LABEL = 120
_BYTES_PER_FLOAT = 4
_MAX_PROBE_DIM = 2048


def estimate_worker_bytes(graph: Graph, config: TrainerConfig) -> int:
    """Return the peak host memory of one worker that trains `config` on `graph`.

    Every worker has a replica of the model and all facts, so the estimate does not depend on the
    world size. It excludes checkpoints in transit to storage.
    """
    model, dim_ratio = _build_probe_model(graph, config)
    settings, entity_count = config.train, len(graph.entities)
    row_width = dim_ratio * model.entities.shape[1]
    dense_floats = dim_ratio * sum(parameter.numel() for parameter in model.parameters())
    spec = OPTIMIZERS[settings.optimizer]
    # The weights, the best weights so far, and the optimizer's states.
    copy_count = 2 + (1 if spec.exp_avg_sq_weight else 0) + (1 if spec.beta1 else 0)
    model_floats = copy_count * entity_count * row_width + (copy_count + 2) * dense_floats

    batch_size = min(settings.batch_size, len(graph.train))
    query_count = round(2.5 * batch_size)  # Both directions, and padding.
    candidate_count = (
        entity_count if settings.negatives == "all" else min(settings.negatives, entity_count)
    )
    is_time_dependent = type(model).ticks is not Model.ticks
    group_count = max(8, 2 * batch_size // settings.group_size) if is_time_dependent else 0
    step_floats = (
        12 * query_count * row_width
        + 3 * query_count * candidate_count
        + (3 + group_count) * candidate_count * row_width
    )

    fact_count = len(graph.train) + len(graph.valid) + len(graph.test)
    bytes_per_fact = _BYTES_PER_FACT + (_BYTES_PER_EVIDENCE_FACT if model.reads_evidence else 0)
    data_bytes = fact_count * bytes_per_fact + entity_count * _BYTES_PER_LABEL
    tensor_bytes = round(_BYTES_PER_FLOAT * (model_floats + step_floats))
    return _LIBRARY_BYTES + data_bytes + tensor_bytes + estimate_ranking_bytes(entity_count)


def _build_probe_model(graph: Graph, config: TrainerConfig) -> tuple[Model, float]:
    """Return a two-entity model of bounded dimension, and `model.dim` over that dimension."""
    fact = graph.train[:1].copy()
    fact[:, [HEAD, TAIL]] = 0, 1
    settings = replace(config.model, dim=min(config.model.dim, _MAX_PROBE_DIM))
    model = build_model(replace(graph, entities=["a", "b"], train=fact), settings, config.seed)
    return model, config.model.dim / settings.dim
