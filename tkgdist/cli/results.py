"""Printing the result of a run, a search or a comparison."""

from collections.abc import Mapping
from typing import Any

from tkgdist.cli.output import print_json, print_table
from tkgdist.utils.redaction import escape_controls


def print_result(result: dict[str, Any], use_json: bool) -> None:
    if use_json:
        print_json(result)
        return
    if "tables" not in result:
        _print_run(result)
    for table in result.get("tables", []):
        print_table(list(table[0]), [list(row.values()) for row in table])
        print()
    lines = {
        "Job": result.get("job_id"),
        "Run directory": result["run"],
        "MLflow": result["mlflow"],
        "Best config": result.get("best", {}).get("config"),
    }
    for name, text in lines.items():
        if text:
            print(escape_controls(f"{name}: {text}"))
    if "conclusion" in result:
        print(escape_controls(result["conclusion"]))


def format_metrics(metrics: Mapping[str, Any]) -> list[str]:
    return [f"{metrics[name]:.4f}" for name in ("mrr", "hits_at_1", "hits_at_3", "hits_at_10")]


def format_periods(periods: dict[str, list[Any] | None]) -> str:
    return ", ".join(f"{split} {ends[0]} to {ends[1]}" for split, ends in periods.items() if ends)


def _print_run(result: dict[str, Any]) -> None:
    rows = []
    for split, facts in result["ranked_facts"].items():
        if metrics := result[split]:
            sample = f" (a sample of {facts['of']:,})" if facts["ranked"] < facts["of"] else ""
            rows.append([split, f"{facts['ranked']:,}{sample}", *format_metrics(metrics)])
    # Results saved before 0.3.0 have neither a baseline nor periods.
    if baseline := result.get("baseline"):
        rows.append(["test, count baseline", rows[-1][1], *format_metrics(baseline)])
    task = ", ".join(filter(None, [result["task"], result["protocol"]]))
    title = f"{result['model']}, {result['epochs']:g} epochs. Task: {task}."
    if rows:
        title += f" Filter: {result['filter']}. Ties: {result['ties']}."
        print_table(["split", "facts", "MRR", "Hits@1", "Hits@3", "Hits@10"], rows, title)
    else:
        print(f"{title} It trained on all facts, so there are no metrics.")
    seconds = ", ".join(f"{name} {value:.1f}" for name, value in result["seconds"].items())
    print()
    if periods := result.get("periods"):
        print(f"Periods: {format_periods(periods)}")
    print(f"Seconds: {seconds}")
