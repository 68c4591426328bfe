"""The tutorial's commands, as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl

import tkgdist

TUTORIAL = Path(__file__).parents[3] / "docs" / "tutorial.md"


def test_tutorial_predicts_the_main_partner(tmp_path):
    script = "".join(re.findall(r"```bash\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "MLFLOW_"))}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    answers = pl.read_csv(tmp_path / "answers.csv")
    assert answers["query"].to_list() == 10 * [0] + 10 * [1]
    assert not answers["known"].any()

    sales = pl.read_csv(tmp_path / "events.csv").filter(pl.col("seller") == "Acme Foods")
    model = tkgdist.load(tmp_path / "runs" / "trade")
    for month in ("2022-05", "2022-11"):
        partner = sales.filter(pl.col("day").str.starts_with(month))["buyer"].mode()[0]
        assert model.predict("Acme Foods", "ships to", time=f"{month}-10")["tail"][0] == partner
        assert partner in done.stdout
