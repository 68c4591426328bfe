import json
import os
import re
import shutil
from pathlib import Path

import pytest
from commands import (
    PLAIN,
    QUICK,
    ROOT,
    TINY,
    assert_complete_mlflow_run,
    find_free_port,
    is_listening,
    list_child_runs,
    wait_until,
)
from pyarrow.fs import S3FileSystem
from ray.job_submission import JobSubmissionClient
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

import tkgdist
from tkgdist.data.named import resolve_dataset_name


def get_job_status(cluster, job_id):
    return JobSubmissionClient(cluster.dashboard).get_job_status(job_id)


def test_submitted_run_uses_both_nodes(cluster, reference_result):
    assert get_job_status(cluster, reference_result["job_id"]) == "SUCCEEDED"
    assert Path(reference_result["run"]).is_relative_to(cluster.runs)
    assert reference_result["mlflow"].startswith(f"{cluster.mlflow.uri}/#/experiments/0/runs/")
    facts = [stage["facts"] for stage in reference_result["stages"]]
    assert facts == [facts[2] // 3, facts[2] * 2 // 3, facts[2]]
    assert sum(reference_result["facts_per_worker"]) == 8 * facts[2]
    assert (
        len(reference_result["facts_per_worker"]) == 2
        and min(reference_result["facts_per_worker"]) > 0
    )
    assert (
        tkgdist.load(reference_result["run"]).evaluate()["mrr"] == reference_result["test"]["mrr"]
    )
    assert_complete_mlflow_run(cluster.client, reference_result)


def test_submit_reports_the_cause_of_a_failed_job(cluster):
    failed = cluster.submit("train", cluster.root / "absent.csv").expect_exit(2)
    assert "The cluster cannot reach" in failed.stderr
    assert get_job_status(cluster, re.search(r"Job: (\S+)", failed.stderr)[1]) == "FAILED"


def test_request_above_cluster_resources_is_rejected(cluster):
    rejected = cluster.run_driver("train", TINY, "--workers", 3).expect_exit(2)
    assert "needs 3 workers" in rejected.stderr and "2 cores and 0 GPUs" in rejected.stderr


@pytest.fixture
def s3(cluster, tmp_path):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    keys = {"accessKey": "testkey", "secretKey": "s3cr3t0fth3t3st"}
    identity = {
        "name": "test",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {f"{part}.port{kind}": find_free_port() for part in PARTS for kind in ("", ".grpc")}
    cluster.run(
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={tmp_path}"),
        *(f"-s3.config={tmp_path / 's3.json'}", "-master.volumeSizeLimitMB=16", *WEED_OPTIONS),
        *(f"-{name}={port}" for name, port in ports.items()),
    ).wait_until(lambda: is_listening(ports["s3.port"]))
    endpoint = f"127.0.0.1:{ports['s3.port']}"
    store = S3FileSystem(
        access_key=keys["accessKey"],
        secret_key=keys["secretKey"],
        endpoint_override=endpoint,
        scheme="http",
        region="us-east-1",
        allow_bucket_creation=True,
    )
    store.create_dir("bucket")
    query = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"
    return store, f"s3://{keys['accessKey']}:{keys['secretKey']}@bucket/{{}}?{query}".format


PARTS = ("master", "volume", "filer", "s3")
WEED_OPTIONS = ["-master.telemetry=false", "-s3.port.iceberg=0"]


def test_plain_ray_job_reads_and_writes_s3_and_leaks_no_keys(cluster, s3, tmp_path):
    store, uri = s3
    for split, table in resolve_dataset_name(TINY).items():
        with store.open_output_stream(f"bucket/events/{split}.csv") as file:
            file.write(table.write_csv().encode())
    shutil.copytree(ROOT / "jobs", tmp_path / "code/jobs")
    settings = {
        "dataset": uri("events"),
        "tracking": {"log_model": True, "uri": cluster.mlflow.uri},
    }
    (tmp_path / "code/run.yaml").write_text(json.dumps(settings))

    script = ["python", "jobs/train.py", "--config", "run.yaml", "--out", f"'{uri('run')}'", *QUICK]
    script += PLAIN
    options = ["--address", cluster.dashboard, "--submission-id", "plain"]
    cluster.run("ray", "job", "submit", *options, "--working-dir", tmp_path / "code", "--", *script)
    wait_until(lambda: cluster.processes[-1].popen.poll() is not None)

    log = JobSubmissionClient(cluster.dashboard).get_job_logs("plain")
    assert get_job_status(cluster, "plain") == "SUCCEEDED", log
    names = [
        "config.yaml",
        "run.json",
        "journal.json",
        "result.json",
        "ray.log",
        "model/model.json",
    ]
    files = {name: store.open_input_file(f"bucket/run/{name}").read().decode() for name in names}
    result = json.loads(files["result.json"])
    record = cluster.client.get_run(result["mlflow_run_id"])
    assert result["run"] == "s3://bucket/run" and record.info.status == "FINISHED"
    assert "s3cr3t" not in "".join([log, str(record), *files.values()])
    assert "model" in cluster.list_artifacts(record.info.run_id)
    assert tkgdist.load(uri("run")).evaluate()["mrr"] == result["test"]["mrr"]


def test_submitted_search_continues_after_a_diverged_trial(cluster):
    space = "train.optimizer: [sgd]\ntrain.learning_rate: [1.0e+30, 1]\ncurriculum.buckets: [1]\n"
    (cluster.root / "user/space.yaml").write_text(space)
    result = cluster.submit("tune", TINY, *QUICK, "--space", "space.yaml", "--json").get_result()

    assert get_job_status(cluster, result["job_id"]) == "SUCCEEDED"
    diverged, finished = result["trials"]
    assert (diverged["status"], finished["status"]) == ("failed", "finished")
    assert re.search(r"NaN or infinite at step \d+", diverged["cause"])
    assert result["best"]["valid"] == finished["valid"]
    runs = {run.info.status: run for run in list_child_runs(cluster.client, result)}
    assert runs.keys() == {"FAILED", "FINISHED"}
    assert runs["FAILED"].data.tags["cause"] == diverged["cause"]
    assert "test_mrr" not in runs["FINISHED"].data.metrics
    assert cluster.client.get_run(result["mlflow_run_id"]).info.status == "FINISHED"


@pytest.fixture(scope="module")
def comparison(running_cluster):
    """Of the model and the measure that the docs show."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    (running_cluster.root / "user/my_ideas.py").write_text("\n".join(examples))
    custom = [
        "--model",
        "my_ideas:TimedTransE",
        "--set",
        "curriculum.difficulty=my_ideas:PairCount",
    ]
    options = ["--seeds", 2, "--budgets", "0.5", "--arms", "plain,curriculum", "--json"]
    return running_cluster.submit("compare", TINY, *QUICK, *custom, *options).get_result()


def test_comparison_runs_a_custom_model_and_measure(cluster, comparison):
    assert get_job_status(cluster, comparison["job_id"]) == "SUCCEEDED"
    plain, curriculum = comparison["arms"]["plain"], comparison["arms"]["curriculum"]
    assert comparison["target_mrr"] == pytest.approx(0.995 * sum(plain["valid_mrr"]) / 2)
    assert min(plain["test_mrr"] + curriculum["test_mrr"]) > 0.2  # Chance is 0.08.
    assert any(plain["seconds_to_target"])
    stages = json.loads(Path(curriculum["runs"][0], "result.json").read_text())["stages"]
    assert stages[0]["difficulty"][-1] <= stages[1]["difficulty"][0]

    runs = list_child_runs(cluster.client, comparison)
    assert len(runs) == 8 and {run.info.status for run in runs} == {"FINISHED"}
    assert sum("test_mrr" in run.data.metrics for run in runs) == 4
    logged = cluster.list_artifacts(comparison["mlflow_run_id"])
    assert {"summary.md", "summary.csv", "mrr_by_seconds.png", "difficulty.png"} <= logged
    assert logged <= set(os.listdir(comparison["run"]))


def test_mlflow_ui_shows_parent_children_and_plot(cluster, comparison, tmp_path):
    if not shutil.which("chromedriver"):
        pytest.skip("Chromium is not installed")
    options = webdriver.ChromeOptions()
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync window-size=1600,1400"
    for flag in [
        *flags.split(),
        f"user-data-dir={tmp_path}",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    service = Service(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:

        def find(path):
            return WebDriverWait(browser, 60).until(lambda _: browser.find_element(By.XPATH, path))

        browser.get(f"{cluster.mlflow.uri}/#/experiments/0")
        parent = "//a[contains(., 'compare my_ideas:TimedTransE')]"
        find(f"{parent}/ancestor::div[@role='gridcell']//button").click()
        find("//a[contains(., 'curriculum, seed 1, 3 epochs')]")
        find(parent).click()
        find("//*[text()='mrr_by_seconds.png']").click()
        image = find("//img[starts-with(@src, 'blob:') or contains(@src, 'mrr_by_seconds')]")
        assert wait_until(lambda: image.get_property("naturalWidth"), 60) == 990
