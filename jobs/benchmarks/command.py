"""Times loading, difficulty scoring, an epoch, ranking, prediction, checkpoints and start-up."""

import sys
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.routes import BenchmarkCase, run_benchmark
from tkgdist.cli.output import print_json, print_table
from tkgdist.config.loader import parse_assignments, read_config
from tkgdist.errors import RunError, UserError
from tkgdist.models import MODELS
from tkgdist.training.config import resolve_config

_ROUTES = ("core", "textbook", "python", "cli", "job")
_DEFAULT_OVERRIDES = {"train.epochs": 2}


def main(argv: list[str]) -> int:
    """Run the benchmarks that `argv` selects, print the results and return the exit code."""
    arguments = _build_parser().parse_args(argv)
    try:
        rows = _run_benchmarks(arguments)
    except (UserError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    if arguments.json:
        print_json(rows)
    else:
        _print_tables(rows)
    return 0


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="jobs/benchmark.py", description=__doc__)
    data_help = "a source for `tkgdist train`, or generated:FACTS:ENTITIES (default: demo)"
    parser.add_argument("data", metavar="DATA", nargs="*", default=["demo"], help=data_help)
    parser.add_argument("--model", action="append", help="repeatable (default: every model)")
    route_help = "repeatable; core (default) is one process without Ray, textbook is the baseline"
    parser.add_argument("--route", action="append", choices=_ROUTES, help=route_help)
    parser.add_argument("--config", metavar="FILE|PRESET", help="default: each model's defaults")
    set_help = "train.epochs defaults to 2; the time of a partial epoch is extrapolated"
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help=set_help)
    parser.add_argument("--address", help="the Ray head; for the route job, its dashboard")
    parser.add_argument("--no-saving", action="store_true", help="core: skip checkpoint, predict")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    return parser


def _run_benchmarks(arguments: Namespace) -> list[dict[str, Any]]:
    overrides = _DEFAULT_OVERRIDES | read_config(arguments.config)
    overrides |= parse_assignments(arguments.set)
    default_models = [overrides["model.name"]] if "model.name" in overrides else list(MODELS)
    models = arguments.model or default_models
    for model in models:
        resolve_config(overrides | {"model.name": model})  # Validate before any benchmark runs.
    rows = []
    for data, route in product(arguments.data, arguments.route or ["core"]):
        for model in ["de-simple"] if route == "textbook" else models:
            # A new process per case keeps peak memory and start-up time independent.
            with (
                TemporaryDirectory(prefix="tkgdist-benchmark-") as temp_directory,
                ProcessPoolExecutor(1, get_context("spawn")) as executor,
            ):
                values, save_enabled = overrides | {"model.name": model}, not arguments.no_saving
                case = BenchmarkCase(
                    route, data, values, Path(temp_directory), arguments.address, save_enabled
                )
                metrics = executor.submit(run_benchmark, case).result()
            rows.append({"data": data, "route": route, "model": model, **metrics})
    return rows


def _print_tables(rows: list[dict[str, Any]]) -> None:
    print(", ".join(f"{name}: {value}" for name, value in rows[0]["hardware"].items()))
    for data, route in dict.fromkeys((row["data"], row["route"]) for row in rows):
        group = [row for row in rows if (row["data"], row["route"]) == (data, route)]
        names = [name for name in group[0] if name not in ("data", "route", "model", "hardware")]
        cells = [[name, *(_format_value(row.get(name)) for row in group)] for name in names]
        print()
        print_table(["", *(row["model"] for row in group)], cells, f"{data}, route {route}")


def _format_value(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 1000 or isinstance(value, int) else f"{value:.3g}"
