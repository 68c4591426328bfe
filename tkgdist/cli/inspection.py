"""`tkgdist inspect`: prints how a data source is parsed and split."""

from argparse import Namespace
from typing import TYPE_CHECKING

from tkgdist.cli.output import print_json, print_table
from tkgdist.cli.results import format_periods
from tkgdist.utils.redaction import escape_controls

if TYPE_CHECKING:
    from tkgdist.data.report import Report

_REMOVAL_REASONS = {
    "duplicates": "duplicates",
    "also_in_train": "held-out facts that are in train too",
    "also_in_valid": "test facts that are in valid too",
    "incomplete": "rows with an empty cell",
}


def run_inspect(arguments: Namespace) -> None:
    """Load `arguments.data` and print its report."""
    from tkgdist.config.loader import parse_assignments, resolve_data_settings
    from tkgdist.data.loading import load_graph

    settings = resolve_data_settings(arguments.config, parse_assignments(arguments.set))
    _, report = load_graph(arguments.data, settings)
    if arguments.json:
        print_json(report.to_json())
        return
    for name, text in _format_summary(report):
        print(escape_controls(f"{name:<12} {text}"))
    for role, entries in [("entity", report.top_entities), ("relation", report.top_relations)]:
        print()
        rows = [[entry["label"], f"{entry['count']:,}"] for entry in entries]
        print_table([f"top {role}", "facts"], rows)


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def _format_summary(report: "Report") -> list[tuple[str, str]]:
    has_integer_times = report.time_unit == "integer"
    resolution = (
        f"in steps of {report.time_step:,}" if has_integer_times else f"by {report.time_unit}"
    )
    removed_counts = {_REMOVAL_REASONS[reason]: count for reason, count in report.removed.items()}
    unseen_counts = {
        f"{split} facts with a new {role}": count
        for split, counts in report.unseen.items()
        for role, count in counts.items()
    }
    file_count_suffix = f" ({len(report.files):,} parts)" if len(report.files) > 1 else ""
    return [
        ("Source", report.source + file_count_suffix),
        ("Columns", ", ".join(f"{role}={column!r}" for role, column in report.columns.items())),
        ("Time format", f"{report.time_format}, {resolution}"),
        ("Period", f"{report.first_time} to {report.last_time}"),
        ("Timestamps", f"{report.timestamps:,}"),
        ("Entities", f"{report.entities:,}"),
        ("Relations", f"{report.relations:,}"),
        ("Facts", ", ".join(f"{count:,} {split}" for split, count in report.facts.items())),
        ("Split", report.split),
        ("Periods", format_periods(report.periods)),
        ("Task", report.task),
        ("Removed", _format_counts(removed_counts)),
        ("Not in train", _format_counts(unseen_counts)),
        ("Fingerprint", report.fingerprint),
        *(("Note", note) for note in report.notes),
    ]
