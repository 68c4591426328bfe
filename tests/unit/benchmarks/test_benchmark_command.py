import json

import pytest
import torch
from benchmarks import textbook
from benchmarks.command import main
from benchmarks.core import compute_epoch_seconds
from benchmarks.sources import generate_source_graph, write_split_files

from tkgdist.config.schema import DataSettings
from tkgdist.data.loading import load_graph

TINY_SOURCE = "generated:300:12"


def test_core_route_reports_all_metrics(capsys):
    assert main([TINY_SOURCE, "--model=distmult", "--set=resources.device=cpu", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    for phase in ("load", "scoring", "epoch", "step", "ranking", "predict", "checkpoint"):
        assert row[f"{phase}_seconds"] > 0
    assert row["ranked_facts"] == len(generate_source_graph(TINY_SOURCE).test)
    assert row["peak_bytes"] > 0 and row["hardware"]["torch"] == torch.__version__


@pytest.mark.parametrize(
    "option, expected_message", [("--model=nope", "Unknown model"), ("--set=x=1", "'x'")]
)
def test_invalid_option_exits_with_code_2(option, expected_message, capsys):
    assert main([option]) == 2
    assert expected_message in capsys.readouterr().err


def test_split_files_round_trip(tmp_path):
    graph = generate_source_graph(TINY_SOURCE)
    loaded, _ = load_graph(write_split_files(graph, tmp_path / "data"), DataSettings())
    assert loaded.fingerprint == graph.fingerprint


def test_epoch_seconds_excludes_warmup():
    history = [{"epoch": n / 5, "seconds": 100 + n} for n in range(1, 11)]
    assert compute_epoch_seconds(history) == pytest.approx(5)


def test_textbook_baseline_reduces_loss():
    torch.manual_seed(0)
    graph = generate_source_graph(TINY_SOURCE)
    model, facts = textbook.TextbookDESimplE(graph), torch.tensor(graph.train[:32])
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.02), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(model.compute_loss(facts, num_negatives=5))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]
