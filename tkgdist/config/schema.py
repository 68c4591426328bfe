"""Every config key, with its type, default, bounds and help text."""

from dataclasses import dataclass, field
from typing import Any, Literal

ROLES = ("head", "relation", "tail", "time")
SPLITS = ("train", "valid", "test")


def define_key(default: Any, help: str, **bounds: float) -> Any:
    """Return a dataclass field with its `help` text and its `bounds`: `ge`, `gt`, `le`, `lt`."""
    return field(default=default, metadata={"help": help, "bounds": bounds})


@dataclass(frozen=True)
class ModelSettings:
    """Each model overrides these defaults with its own, and ignores the keys it does not use."""

    name: str = define_key("de-simple", "The name of a built-in model, or `module:Name`.")
    dim: int = define_key(100, "The embedding dimension (the rank, for ComplEx models).", ge=2)
    dropout: float = define_key(0.0, "Dropout on the query vector.", ge=0, lt=1)
    penalty: float = define_key(0.0, "The weight of the norm penalty on a fact's embeddings.", ge=0)
    penalty_power: Literal[2, 3] = define_key(2, "The exponent of the norm penalty.")
    init_scale: float = define_key(0.05, "The standard deviation of the initial weights.", gt=0)
    backoff: bool = define_key(
        True,
        "Add log counts to the scores of subjects on which the model is no better than counts.",
    )
    reciprocal: bool = define_key(False, "DistMult, DE: learn each relation once per direction.")
    static_share: float = define_key(
        0.68, "DE: the fraction of dimensions that are static.", ge=0, le=1
    )
    frequency: float = define_key(
        1.5, "DE, ATiSE: the maximum initial frequency, in radians.", gt=0
    )
    month_frequency: float | None = define_key(
        None, "DE: overrides `model.frequency` for the month and the year.", gt=0
    )
    frequency_rate: float = define_key(1.0, "ATiSE: a factor on ω's learning rate.", ge=0)
    variance_rate: float = define_key(1.0, "ATiSE: a factor on σ's learning rate.", ge=0)
    relation_rate: float = define_key(1.0, "ATiSE: a factor on the relations' learning rate.", ge=0)
    time_step: int | Literal["auto"] = define_key(
        "auto", "ATiSE, ComplEx: steps of the time axis per tick.", ge=1
    )
    time_penalty: float = define_key(
        0.0, "ComplEx: the weight of the temporal smoothness penalty.", ge=0
    )
    sharpness: float = define_key(1.0, "ATiSE: the factor from distance to logit.", gt=0)
    shortlist: int = define_key(
        32, "Recurrence: the number of candidates per query that are reranked.", ge=1, le=1024
    )
    bridges: int = define_key(
        16, "Recurrence: the number of neighbours that the second hop starts from.", ge=0, le=256
    )
    activity: int = define_key(
        32,
        "Recurrence: the number of each candidate's facts that are read as activity features.",
        ge=0,
        le=256,
    )
    hidden_dim: int = define_key(64, "Recurrence: the width of the reranker's hidden layers.", ge=1)
    blend: float = define_key(0.02, "Recurrence: the weight of the embedding's score.", ge=0)


@dataclass(frozen=True)
class CurriculumSettings:
    buckets: int = define_key(
        2, "The number of difficulty buckets, one per stage. 1 is plain training.", ge=1, le=1000
    )
    difficulty: str = define_key(
        "core", "The name of a built-in difficulty measure, or `module:Name`."
    )
    temperature: bool = define_key(True, "Shrink the radius and scale the gradients by stage.")
    temperature_min: float = define_key(0.0, "The temperature before stage 1.", ge=0, le=1)
    temperature_max: float = define_key(1.0, "The temperature of the last stage.", gt=0, le=1)
    pacing: Literal["growing", "uniform"] = define_key(
        "growing", "Whether the number of passes grows by stage."
    )
    growth: float = define_key(
        3.0, "The passes added per stage, relative to those of stage 1 (x / p_min).", ge=0
    )
    warmup: float | Literal["auto"] = define_key(
        "auto",
        "Epochs on all facts before stage 1, for measures that read embeddings. "
        "`auto` is 1, or half of `train.epochs` if that is less.",
        ge=0,
    )
    hops: int = define_key(1, "The depth of an entity's neighbourhood (k).", ge=1, le=6)
    neighbour_cap: int = define_key(
        512,
        "The maximum number of edges followed per entity at each hop after the first.",
        ge=1,
        le=1_000_000,
    )
    radius_quantile: float = define_key(
        0.75, "The sphere's radius, as a quantile of the neighbour distances.", gt=0, le=1
    )
    radius: float | None = define_key(
        None, "A fixed cosine distance that overrides `curriculum.radius_quantile`.", gt=0, le=2
    )


@dataclass(frozen=True)
class EvaluationSettings:
    filter: Literal["time-aware", "static", "raw"] = define_key(
        "time-aware",
        "Which other true answers are filtered: at the query's time, at any time, or none.",
    )
    ties: Literal["mean", "optimistic", "pessimistic"] = define_key(
        "mean", "The rank of a true answer whose score is tied."
    )
    protocol: Literal["multi-step", "single-step", "train-only"] = define_key(
        "multi-step",
        "Forecasting: a query's evidence is the earlier splits, every earlier fact, or the "
        "training facts.",
    )
    every: float | Literal["auto"] = define_key(
        "auto", "Epochs between validations. `auto` is a fifth of the budget.", gt=0
    )
    valid_facts: int | Literal["auto", "all"] = define_key(
        "auto",
        "The size of the seeded validation sample. `auto` is 10,000, or fewer above "
        "20,000 entities.",
        ge=1,
    )
    test_facts: int | Literal["all"] = define_key(
        "all", "The size of the seeded test sample, or `all`.", ge=1
    )


@dataclass(frozen=True)
class TrainSettings:
    epochs: float = define_key(
        20.0, "The budget. An epoch is as many samples as there are training facts.", gt=0
    )
    batch_size: int = define_key(512, "Facts per step on average, over all workers.", ge=1)
    group_size: int = define_key(
        128, "The maximum size of a batch's groups of facts with the same tick.", ge=1
    )
    learning_rate: float = define_key(0.2, "The initial learning rate.", gt=0)
    schedule: Literal["linear", "constant"] = define_key(
        "linear", "Whether the learning rate decays to 0 over the budget."
    )
    optimizer: Literal["adagrad", "adam", "sgd"] = define_key("adagrad", "The optimizer.")
    negatives: int | Literal["all"] = define_key(
        500,
        "Negatives sampled per step and shared by its facts, or `all` for the full softmax.",
        ge=1,
        le=1_000_000,
    )
    negative_power: float = define_key(
        0.75,
        "Negatives are sampled in proportion to (degree in the admitted facts + 1) to this power.",
        ge=0,
        le=2,
    )
    answer_correction: float = define_key(
        1.0,
        "The fraction of the sampling correction that is applied to the positive's logit.",
        ge=0,
        le=1,
    )
    penalty_warmup: float = define_key(
        0.0, "The fraction of the budget over which `model.penalty` rises from 0.", ge=0, le=1
    )
    restart_rare: float = define_key(
        0.0,
        "The fraction of the budget after which rare entities are reinitialised from their core "
        "neighbours. 0 disables it.",
        ge=0,
        lt=1,
    )
    precision: Literal["auto", "float32", "bfloat16"] = define_key(
        "auto",
        "The dtype of matrix products in training. `auto` is bfloat16 on supporting hardware.",
    )
    checkpoint_seconds: float = define_key(60.0, "Seconds between checkpoints.", ge=0)

    def get_learning_rate(self, progress_fraction: float) -> float:
        """Return the learning rate after `progress_fraction` of the budget."""
        return self.learning_rate * (1 - progress_fraction if self.schedule == "linear" else 1)

    def get_penalty_fraction(self, progress_fraction: float) -> float:
        """Return the factor on `model.penalty` after `progress_fraction` of the budget."""
        warmup = self.penalty_warmup
        return progress_fraction / warmup if progress_fraction < warmup else 1.0


@dataclass(frozen=True)
class TrainerConfig:
    """The settings that, with the graph, determine a model's weights."""

    seed: int = define_key(
        0,
        "The seed of the initial weights, the batches and the curriculum order.",
        ge=0,
        lt=2**32,
    )
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    curriculum: CurriculumSettings = field(default_factory=CurriculumSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)


@dataclass(frozen=True)
class Columns:
    """Explicit column selection: a header name, or a 0-based index."""

    head: str | int | None = define_key(
        None, "The head's column: a header name, or a 0-based index."
    )
    relation: str | int | None = define_key(None, "The relation's column.")
    tail: str | int | None = define_key(None, "The tail's column.")
    time: str | int | None = define_key(None, "The time's column.")


@dataclass(frozen=True)
class DataSettings:
    """How files are read, and how facts are held out."""

    columns: Columns = field(default_factory=Columns)
    header: bool | None = define_key(None, "Whether files start with a header. Unset: detected.")
    quotes: bool | None = define_key(None, "Whether double quotes enclose cells. Unset: detected.")
    encoding: str = define_key("utf-8", "The encoding of text files, such as cp1252 or utf-16.")
    time_format: str | None = define_key(
        None,
        "A pattern such as %d/%m/%Y, `integer`, `unix`, `unix_ms` or `spreadsheet`. "
        "Unset: detected.",
    )
    time_unit: Literal["second", "minute", "hour", "day", "week", "month", "year"] = define_key(
        "day", "The unit that dates are rounded down to. Integer times are unchanged."
    )
    time_axis: Literal["density", "range"] = define_key(
        "density",
        "Whether the models' period and resolution follow the density of the training times, or "
        "only their range.",
    )
    incomplete: Literal["error", "drop"] = define_key(
        "error", "Whether a row with an empty cell is an error, or is skipped and counted."
    )
    split: Literal["random", "chronological"] = define_key(
        "random", "How to hold out facts: at random (completion), or the latest (forecasting)."
    )
    split_seed: int = define_key(0, "The seed of a random split.", ge=0)
    valid_share: float = define_key(
        0.1, "The fraction of facts in the validation split.", gt=0, lt=0.5
    )
    test_share: float = define_key(0.1, "The fraction of facts in the test split.", gt=0, lt=0.5)


@dataclass(frozen=True)
class ResourceSettings:
    workers: int | Literal["auto"] = define_key(
        "auto", "DDP workers. `auto` is one, or up to one GPU per 4,096 facts of a batch.", ge=1
    )
    cpus_per_worker: int | Literal["auto"] = define_key(
        "auto",
        "CPU cores per worker. `auto` divides all of them among the workers; in a search it is 1.",
        ge=1,
    )
    device: Literal["auto", "cpu", "gpu"] = define_key(
        "auto", "The training device. `auto` is `gpu` if there is one."
    )
    scorers: int | Literal["auto"] = define_key(
        "auto",
        "Actors that score difficulty. `auto` is one per 250,000 training facts, up to the run's "
        "CPU cores or 8.",
        ge=1,
    )
    max_failures: int = define_key(
        3, "The maximum number of restarts after a lost worker or node.", ge=0
    )
    patience: float = define_key(1800.0, "The timeout in seconds for busy or missing nodes.", gt=0)
    autoscaling: bool = define_key(
        False,
        "Assume that the cluster scales to any size. A `ray up` cluster is detected without it.",
    )


@dataclass(frozen=True)
class TrackingSettings:
    uri: str | None = define_key(
        None, "The MLflow tracking URI. Unset: `$MLFLOW_TRACKING_URI`, or else `./mlruns`."
    )
    experiment: str = define_key("Default", "The name of the run's MLflow experiment.")
    log_model: bool = define_key(False, "Log the model too, with its labels and training facts.")
    patience: float = define_key(
        60.0, "The timeout in seconds for an unreachable tracking store at the end of a run.", ge=0
    )


@dataclass(frozen=True)
class Config(TrainerConfig):
    dataset: str | None = define_key(None, "The data source, if the command has no DATA argument.")
    refit: bool = define_key(False, "Train on all facts, with no validation or test split.")
    data: DataSettings = field(default_factory=DataSettings)
    resources: ResourceSettings = field(default_factory=ResourceSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
