"""The tables and files that end a search or a comparison, in its directory and in MLflow."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from tkgdist.experiments.context import ExperimentContext
from tkgdist.storage.run_directory import SUMMARY_CSV_FILE, SUMMARY_MARKDOWN_FILE, check_absent
from tkgdist.storage.run_log import RunLog
from tkgdist.storage.tables import make_table_writer

Table: TypeAlias = list[dict[str, str]]


@dataclass(frozen=True)
class Summary:
    rows: list[dict[str, Any]]  # unrounded, for the CSV file
    tables: list[Table]
    conclusion: str
    files: dict[str, bytes]

    def format_markdown(self) -> str:
        return (
            "\n\n".join([*map(_format_table, self.tables), _escape_markdown(self.conclusion)])
            + "\n"
        )

    def publish(self, context: ExperimentContext, run_log: RunLog, result: dict[str, Any]) -> None:
        directory, names = context.directory, [SUMMARY_CSV_FILE, SUMMARY_MARKDOWN_FILE, *self.files]
        # The log names the files first, so that a resumed command knows which it wrote.
        unclaimed = [name for name in names if name not in run_log.claimed_files]
        check_absent(directory, unclaimed, f"Move it, and run `tkgdist resume {directory}`.")
        run_log.claimed_files += unclaimed
        run_log.save(directory)
        make_table_writer(directory / SUMMARY_CSV_FILE)(
            pl.DataFrame(self.rows, infer_schema_length=None)
        )
        run_log.tags["mlflow.note.content"] = markdown = self.format_markdown()
        for name, content in {SUMMARY_MARKDOWN_FILE: markdown.encode(), **self.files}.items():
            directory.write(name, content)
        run_log.artifacts += names
        result = {
            "run": str(directory),
            **result,
            "tables": self.tables,
            "conclusion": self.conclusion,
        }
        context.tracker.finalize_run(run_log, directory, result)


def format_number(
    value: float | None, digits: int, sd: float | None = None, missing: str = "-"
) -> str:
    if value is None:
        return missing
    return f"{value:.{digits}f}" + (f" ± {sd:.{digits}f}" if sd is not None else "")


def _format_table(table: Table) -> str:
    header, *rows = (
        map(_escape_markdown, cells) for cells in [table[0], *(r.values() for r in table)]
    )
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(table[0]), *rows]
    )


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]]", r"\\\g<0>", " ".join(text.split()))
