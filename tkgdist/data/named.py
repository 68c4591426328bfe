"""The built-in data sets: `demo`, and benchmarks that are downloaded once."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tkgdist.config.schema import SPLITS
from tkgdist.data import limits
from tkgdist.errors import UserError, make_unknown_name_error
from tkgdist.graph import HEAD, RELATION, TAIL, TIME
from tkgdist.synthetic import generate_graph
from tkgdist.utils.redaction import redact_uri

UPSTREAM_URL = (
    "https://raw.githubusercontent.com/mniepert/mmkb/"
    "dc1c89cac110ddbb9944d6ed5ab2b3c2339d320c/TemporalKGs"
)
_ICEWS_TERMS = (
    "ICEWS is for research and education only, not for commercial use.\n"
    "Events: Boschee, Lautenschlager, O'Brien, Shellman, Starz and Ward, \"ICEWS Coded Event "
    'Data", Harvard Dataverse, 2015 (doi:10.7910/DVN/28075).\n'
    "Splits: García-Durán, Dumančić and Niepert, EMNLP 2018."
)
_DEMO_OPTION_BOUNDS = {
    "facts": (1, limits.ROWS.max_count),
    "entities": (2, limits.ENTITIES.max_count),
    "days": (1, 1_000_000),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class Benchmark:
    """A downloadable data set, with the checksum of each split and its terms of use."""

    name: str
    remote_path: str
    sha256: dict[str, str]
    terms: str


_ICEWS14 = Benchmark(
    "icews14",
    "icews14/icews_2014_{split}.txt",
    {
        "train": "a6c7922dcbe406b3e292a313b4eab191e2399c3bc4810f662bb4363043a93df6",
        "valid": "23dfa5cd6f3bb5421efcc30fc03bed0e8de4c2cf251d1765ff722d6f8b15dbe3",
        "test": "50d53602409a3dbaca2f13d9c7e30bf7311d8c1868fac890dc0c2836118b4cb4",
    },
    _ICEWS_TERMS,
)
_ICEWS05_15 = Benchmark(
    "icews05-15",
    "icews05-15/icews_2005-2015_{split}.txt",
    {
        "train": "b736c7827497da10e0c51befdb0b5797f957d3bc264fa125543f729b22cd321d",
        "valid": "404516f2da966c563ab6d81f1355ec5c67a9aa77c111bf712429e65136162b23",
        "test": "d034cd94ace08279639526cbe2ce34829562941ddd1301e6afa9e0ffa7a5b160",
    },
    _ICEWS_TERMS,
)
BENCHMARKS = {benchmark.name: benchmark for benchmark in (_ICEWS14, _ICEWS05_15)}


def resolve_dataset_name(name: str) -> str | dict[str, pl.DataFrame]:
    """Return the directory of the benchmark `name`, or the tables by split of `demo[:options]`."""
    if name in BENCHMARKS:
        return str(get_benchmark_directory(BENCHMARKS[name]))
    return _generate_demo_tables(name)


def get_benchmark_directory(benchmark: Benchmark) -> Path:
    """Return the directory of `benchmark` in $TKGDIST_DATA, or else in the cache.

    Cached files are verified against their checksums, and downloaded if necessary.
    """
    if data_root := os.environ.get("TKGDIST_DATA"):
        local_directory = Path(data_root, benchmark.name).expanduser()
        if local_directory.is_dir():
            return local_directory

    import pooch

    pooch.get_logger().setLevel("WARNING")  # INFO logs a mirror's URL with its credentials.
    cache_root = os.environ.get("TKGDIST_CACHE") or pooch.os_cache("tkgdist")
    cache_directory = Path(cache_root, benchmark.name).expanduser()
    base_url = (os.environ.get("TKGDIST_MIRROR") or UPSTREAM_URL).rstrip("/")
    if not all((cache_directory / f"{split}.txt").exists() for split in SPLITS):
        print(
            f"Downloading {benchmark.name} to {cache_directory}.\n{benchmark.terms}",
            file=sys.stderr,
        )
    for split, digest in benchmark.sha256.items():
        _back_up_if_modified(cache_directory / f"{split}.txt", digest)
        url = f"{base_url}/{benchmark.remote_path.format(split=split)}"
        try:
            downloader = pooch.HTTPDownloader(timeout=30)
            pooch.retrieve(
                url, f"sha256:{digest}", f"{split}.txt", cache_directory, downloader=downloader
            )
        except (OSError, ValueError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"HTTP {status}" if status else type(error).__name__
            if not isinstance(error, OSError):
                cause = "its checksum is not the published one"
            raise UserError(
                f"Cannot download {redact_uri(url)}: {cause}. Put train.txt, valid.txt and "
                f"test.txt in $TKGDIST_DATA/{benchmark.name}, or set $TKGDIST_MIRROR."
            ) from None
    return cache_directory


def _back_up_if_modified(file: Path, expected_digest: str) -> None:
    """Rename `file` if its checksum differs, so that a download cannot overwrite user edits."""
    import pooch

    if file.is_file() and (digest := pooch.file_hash(str(file))) != expected_digest:
        backup = file.rename(file.with_name(f"{file.name}.{digest[:12]}.bak"))
        print(f"{file} has another checksum. It is kept as {backup.name}.", file=sys.stderr)


def _generate_demo_tables(name: str) -> dict[str, pl.DataFrame]:
    options = {}
    for option in filter(None, name.partition(":")[2].split(",")):
        key, _, value = map(str.strip, option.partition("="))
        if key not in _DEMO_OPTION_BOUNDS:
            raise make_unknown_name_error("demo option", key, _DEMO_OPTION_BOUNDS)
        minimum, maximum = _DEMO_OPTION_BOUNDS[key]
        if not (value.isdecimal() and minimum <= int(value) <= maximum):
            raise UserError(
                f"The demo option {key} is {value!r}. "
                f"Give an integer from {minimum} to {maximum:,}."
            )
        options[key] = int(value)
    graph = generate_graph(**options)
    entities, relations = pl.Series(graph.entities), pl.Series(graph.relations)
    return {
        split: pl.DataFrame(
            {
                "head": entities.take(facts[:, HEAD]),
                "relation": relations.take(facts[:, RELATION]),
                "tail": entities.take(facts[:, TAIL]),
                "time": pl.Series(facts[:, TIME].copy()).cast(pl.Int32).cast(pl.Date),
            }
        )
        for split, facts in zip(SPLITS, (graph.train, graph.valid, graph.test), strict=True)
    }
