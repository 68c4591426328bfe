"""`tkgdist inspect`."""

import subprocess
import sys
from pathlib import Path

EVENTS = """Event Date;Actor;Action;Victim;SOURCE
31.01.2014;Ann;meets;Bo;Gazette
31.01.2014;Ann;meets;Bo;Herald
01.02.2014;Bo;calls;;Gazette
02.02.2014;Bo;meets;Cy;Gazette
03.02.2014;Cy;calls;Bo;Gazette
"""
CONFIG = """data:
  columns: {head: Actor, relation: Action, tail: Victim, time: Event Date}
  incomplete: drop
"""


def test_inspect_reports_parsed_and_removed_facts(cli):
    Path("events.csv").write_text(EVENTS)
    Path("data.yaml").write_text(CONFIG)
    command = [
        "inspect",
        "events.csv",
        "--config",
        "data.yaml",
        "--set",
        "data.split=chronological",
    ]
    expected = {
        "entities": 3,
        "relations": 2,
        "timestamps": 3,
        "facts": {"train": 1, "valid": 1, "test": 1},
        "duplicates": 1,
        "first_time": "2014-01-31",
        "last_time": "2014-02-03",
        "task": "forecasting",
        "periods": {
            "train": ["2014-01-31", "2014-01-31"],
            "valid": ["2014-02-02", "2014-02-02"],
            "test": ["2014-02-03", "2014-02-03"],
        },
    }
    report, text = cli.run_json(*command), cli.run(*command)
    assert {key: report[key] for key in expected} == expected
    assert report["top_entities"][0] == {"label": "Bo", "count": 3}
    expected_substrings = [
        "head='Actor'",
        "%d.%m.%Y",
        "1 duplicates, 1 rows with an empty cell",
        "meets",
    ]
    expected_substrings.append("valid 2014-02-02 to 2014-02-02")
    assert all(
        substring in text for substring in [*expected_substrings, report["fingerprint"]]
    ), text


def test_unknown_config_key_suggests_closest_match(cli):
    assert "'data.split'" in cli.run_rejected("inspect", "demo", "--set", "data.spilt=random")


def test_inspect_does_not_import_heavy_modules():
    script = (
        "import sys, tkgdist.cli.main\n"
        "assert tkgdist.cli.main.main(['inspect', 'demo']) == 0\n"
        "print('heavy:', sorted({'ray', 'mlflow', 'torch'} & set(sys.modules)))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.endswith("heavy: []\n"), process.stderr
