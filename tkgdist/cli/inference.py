"""The commands that run without Ray: inspect, evaluate, predict and export."""

import atexit
import gc
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tkgdist.cli.inspection import run_inspect
from tkgdist.cli.output import print_json, print_table
from tkgdist.cli.results import format_metrics
from tkgdist.utils.redaction import escape_json_controls

if TYPE_CHECKING:
    import polars as pl

    from tkgdist.inference import TrainedModel

_DATA_HELP = "a file, a directory, a glob, a URI, or the name of a data set"
_FILE_FORMATS = ".csv, .tsv, .json or .parquet"


def add_commands(
    add_command: Callable[[str, str, Callable[[Namespace], None]], ArgumentParser]
) -> None:
    """Register the commands. `add_command(name, summary, handler)` returns a command's parser."""
    parser = add_command("inspect", "Show how data is parsed, without training.", run_inspect)
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--config", metavar="FILE|PRESET", help="read the data.* keys from it")
    _add_set_option(parser, "data.split=chronological")

    parser = add_command(
        "evaluate", "Evaluate a trained model on held-out or newer facts.", run_evaluate
    )
    _add_run_arguments(parser)
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="default: test")
    parser.add_argument("--data", metavar="DATA", help=f"other facts to evaluate: {_DATA_HELP}")
    parser.add_argument("--ranks", metavar="FILE", help=f"write each query's rank: {_FILE_FORMATS}")
    _add_set_option(parser, "evaluation.filter=static")

    parser = add_command("predict", "Rank the missing head or tail of a fact.", run_predict)
    _add_run_arguments(parser)
    parser.add_argument("--head", metavar="H", help="the head, to predict tails")
    parser.add_argument("--relation", metavar="R", help="the relation")
    parser.add_argument("--tail", metavar="T", help="the tail, to predict heads")
    parser.add_argument("--time", metavar="D", help="a date, or an integer time")
    parser.add_argument("--queries", metavar="FILE", help="facts with an empty head or tail")
    parser.add_argument(
        "--top", metavar="N", type=int, default=10, help="predictions per query (default: 10)"
    )
    parser.add_argument("--exclude-known", action="store_true", help="omit known facts")
    parser.add_argument(
        "--explain", action="store_true", help="list each prediction's supporting facts"
    )
    parser.add_argument(
        "--history", metavar="FILE", action="append", help="recent facts as evidence; repeatable"
    )
    parser.add_argument("--out", metavar="FILE", help=f"write the predictions: {_FILE_FORMATS}")
    _add_set_option(parser, "data.time_format=%%d/%%m/%%Y")

    parser = add_command("export", "Write entity and relation vectors as Parquet.", run_export)
    _add_run_arguments(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="the output directory")
    parser.add_argument("--time", metavar="D", help="default: the last training time")


def _add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="a run directory or its model/, as a path or URI"
    )
    parser.add_argument(
        "--model", metavar="module:Name", help="the custom model class, if the run used one"
    )


def _add_set_option(parser: ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help=f"override a config key, such as {example}",
    )


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Cycle detection over torch's objects, at import and at exit, slows short commands."""
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _load_model(arguments: Namespace) -> "TrainedModel":
    from tkgdist.inference import load
    from tkgdist.utils.host import configure_process

    configure_process()
    return load(arguments.run, arguments.model)


def _parse_overrides(arguments: Namespace) -> dict[str, Any]:
    from tkgdist.config.loader import parse_assignments

    return parse_assignments(arguments.set)


def run_evaluate(arguments: Namespace) -> None:
    result = _load_model(arguments).evaluate(
        arguments.split,
        data=arguments.data,
        ranks=arguments.ranks,
        settings=_parse_overrides(arguments),
    )
    if arguments.json:
        print_json(result)
        return
    task = ", ".join(filter(None, [result["task"], result["protocol"]]))
    fact_count = f"{result['facts']:,}"
    print_table(
        ["split", "facts", "MRR", "Hits@1", "Hits@3", "Hits@10"],
        [
            [result["split"], fact_count, *format_metrics(result)],
            ["count baseline", fact_count, *format_metrics(result["baseline"])],
        ],
        f"Task: {task}. Filter: {result['filter']}. Ties: {result['ties']}.",
    )
    for reason, count in result["left_out"].items():
        print(f"Left out ({reason.replace('_', ' ')}): {count:,}")


@_disable_garbage_collection()
def run_predict(arguments: Namespace) -> None:
    from tkgdist.storage.tables import format_json, make_table_writer

    write_table = None if arguments.out is None else make_table_writer(arguments.out)
    predictions = _load_model(arguments).predict(
        arguments.head,
        arguments.relation,
        arguments.tail,
        arguments.time,
        queries=arguments.queries,
        top=arguments.top,
        exclude_known=arguments.exclude_known,
        explain=arguments.explain,
        history=arguments.history,
        settings=_parse_overrides(arguments),
    )
    if write_table:
        write_table(predictions)
    if arguments.json:
        print(escape_json_controls(format_json(predictions)), end="")
    elif not write_table:
        _print_predictions(predictions)


def _print_predictions(predictions: "pl.DataFrame") -> None:
    columns = [name for name in predictions.columns if name != "evidence"]
    rows = [
        [query, rank, *fact, f"{score:.4f}", "yes" if known else ""]
        for query, rank, *fact, score, known in predictions.select(columns).rows()
    ]
    if "evidence" in predictions.columns:
        rows = [
            line
            for row, evidence in zip(rows, predictions["evidence"].to_list(), strict=True)
            for line in [row, *map(_format_evidence_row, evidence)]
        ]
    print_table(columns, rows)


def _format_evidence_row(supporting_fact: dict[str, Any]) -> list[Any]:
    *fact, fraction = supporting_fact.values()
    return ["", "because", *fact, f"{fraction:.0%}", ""]


def run_export(arguments: Namespace) -> None:
    result = _load_model(arguments).export(arguments.out, arguments.time)
    if arguments.json:
        print_json(result)
    else:
        print(f"Vectors at {result['time']}:\n{result['entities']}\n{result['relations']}")
