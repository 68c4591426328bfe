"""The commands that use Ray: train, resume, tune, compare and difficulty."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from tkgdist import api
from tkgdist.cli.output import print_json
from tkgdist.cli.results import print_result
from tkgdist.utils.redaction import escape_controls

COMMANDS = ("train", "resume", "tune", "compare")
_DATA = "a file, a directory, a glob, a URI, or demo (the default), icews14 or icews05-15"
_NOT_OPTIONS = ("command", "handler", "parse", "json", "set")


def add_commands(
    add_command: Callable[[str, str, Callable[[Namespace], None]], ArgumentParser]
) -> None:
    parser = add_command("train", "Train one model.", _call_api)
    _add_run_options(parser)
    parser.add_argument("--refit", action="store_true", help="train on all facts, for deployment")

    parser = add_command("resume", "Continue a stopped run, search or comparison.", _call_api)
    parser.add_argument("run", metavar="RUN", help="its directory, as a path or URI")
    parser.add_argument("--data", metavar="DATA", help="the same data, if it has moved")
    _add_resource_options(parser, "tracking.uri=http://HOST:5000")

    parser = add_command(
        "tune", "Search bucket counts, or any other keys, with Ray Tune.", _call_api
    )
    _add_run_options(parser)
    spaces = "a YAML file, or buckets (the default), curriculum or optimiser"
    parser.add_argument("--space", metavar="FILE", help=spaces)
    parser.add_argument("--trials", metavar="N", type=int, help="default: the whole grid, or 20")
    parser.add_argument("--target", metavar="MRR", type=float, help="minimise the time to this")
    parser.add_argument("--prune", action="store_true", help="stop trials below the median")

    parser = add_command("compare", "Time plain training against the curriculum.", _call_api)
    _add_run_options(parser)
    parser.add_argument("--seeds", metavar="N", type=int, help="default: 3")
    parser.add_argument("--arms", metavar="A,B", help="default: plain,curriculum,random")
    parser.add_argument("--budgets", metavar="0.3,1", help="fractions of train.epochs (default: 1)")
    studies = "budgets, ablation, buckets, pacing, causes, or a YAML file"
    parser.add_argument("--study", metavar="NAME|FILE", help=studies)
    parser.add_argument("--target", metavar="MRR", type=float, help="default: 99.5%% of plain's")

    parser = add_command(
        "difficulty", "Write each training fact's difficulty and stage.", _write_difficulty
    )
    _add_data_options(parser)
    parser.add_argument(
        "--out", metavar="FILE", required=True, help=".csv, .tsv, .json or .parquet"
    )


def _add_run_options(parser: ArgumentParser) -> None:
    _add_data_options(parser)
    parser.add_argument("--out", metavar="DIR", help="the run directory (default: under ./runs)")


def _add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="?", help=_DATA)
    parser.add_argument("--config", metavar="FILE|PRESET", help="such as icews14/de-simple")
    parser.add_argument("--model", metavar="NAME", help="default: de-simple; or module:Name")
    _add_resource_options(parser, "train.epochs=5")


def _add_resource_options(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("--workers", metavar="N", type=int, help="DDP workers")
    parser.add_argument("--address", metavar="ADDR", help="a Ray head (default: a local instance)")
    parser.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help=f"such as {example}"
    )


def get_api_options(arguments: Namespace) -> dict[str, Any]:
    from tkgdist.config.loader import parse_assignments

    options = {name: value for name, value in vars(arguments).items() if name not in _NOT_OPTIONS}
    return options | {"settings": parse_assignments(arguments.set)}


def _call_api(arguments: Namespace) -> None:
    print_result(getattr(api, arguments.command)(**get_api_options(arguments)), arguments.json)


def _write_difficulty(arguments: Namespace) -> None:
    result = api.difficulty(**get_api_options(arguments))
    if arguments.json:
        print_json(result)
        return
    counts = ", ".join(f"{count:,}" for count in result["facts_per_stage"])
    print(escape_controls(f"{result['file']}: facts by stage, under {result['measure']}: {counts}"))
