import pytest
import ray
import torch
from commands import TINY, find_free_port

from tkgdist.cli.main import main
from tkgdist.training.gpu_support import get_gpu_error

SUBMIT = ["submit", "--address", f"http://127.0.0.1:{find_free_port()}", "--"]
FILES = {
    "range.yaml": "model.penalty: {loguniform: [0, 1]}",
    "form.yaml": "train.learning_rate: {normal: [0, 1]}",
    "arms.yaml": "arms: {mine: {seed: 4}}",
    "taken/config.yaml": "seed: 1",
    "filter.yaml": "evaluation.filter: [raw, static]",
    "split.yaml": "data: {valid_share: {uniform: [0.01, 0.4]}}",
    "table/summary.csv": "a,b",
    "winner/best.yaml": "a: b",
    "plot/buckets.png": "png",
    "facts/held_out.safetensors": "tensors",
    "log/ray.log": "a log",
    "lock/heartbeat.json": "[]",
}
USER_ERRORS = [
    (["train", "absent.csv"], "No files found at absent.csv"),
    (["train", "--model", "de-simpel"], "Did you mean 'de-simple'?"),
    (["train", "--model", "absent:Model"], "Cannot import the model"),
    (["train", "--set", "train.epoch=1"], "Did you mean 'train.epochs'?"),
    (["train", "--set", "train.epochs=-1"], "train.epochs must be above 0"),
    (["train", "demo:facts=300", "--set", "curriculum.buckets=900"], "Use fewer buckets"),
    (["train", TINY, "--workers", "4096"], "needs 4,096 workers"),
    (["train", TINY, "--set", "model.dim=2000000000"], "Each worker holds the whole model"),
    (["train", TINY, "--address", f"127.0.0.1:{find_free_port()}"], "No Ray head answers"),
    (["train", TINY, "--address", "http://127.0.0.1:8265"], "use `tkgdist submit"),
    (
        ["train", TINY, "--set", "tracking.uri=ftp://me:secret@host"],
        "cannot keep runs at ftp://host",
    ),
    (["train", TINY, "--out", "taken"], "already holds a run"),
    (["train", TINY, "--out", "form.yaml/run"], "Cannot write to"),
    (["compare", TINY, "--out", "table"], "summary.csv exists, and would be overwritten"),
    (["tune", TINY, "--out", "winner"], "best.yaml exists, and would be overwritten"),
    (["tune", TINY, "--out", "plot"], "buckets.png exists, and would be overwritten"),
    (["train", TINY, "--out", "facts"], "held_out.safetensors exists"),
    (["train", TINY, "--out", "log"], "ray.log exists"),
    (["train", TINY, "--out", "lock"], "heartbeat.json is not a tkgdist file"),
    (["tune", "--space", "filter.yaml"], "A search cannot vary evaluation.filter"),
    (["tune", "--space", "split.yaml"], "A search cannot vary data.valid_share"),
    (["train", TINY, "s3://me:secret@bucket/a"], "unrecognized arguments: s3://bucket/a"),
    (["train", "--config", "s3://me:secret@bucket/a"], "file s3://bucket/a does not exist"),
    (["train", "--set", "seed=s3://me:secret@bucket"], "not 's3://bucket'"),
    (["train", TINY, "--address", "http://me:secret@host"], "address http://host is not"),
    (["resume", "taken"], "There is no run to resume"),
    (["tune", "--space", "range.yaml"], "both above 0"),
    (["tune", "--space", "form.yaml"], "Give a list for a grid"),
    (["tune", "--trials", "0"], "--trials must be from 1"),
    (["tune", "--set", "refit=true"], "needs validation facts"),
    (["compare", "--arms", "plain,randon"], "Did you mean 'random'?"),
    (["compare", "--budgets", "30,60"], "fractions of train.epochs"),
    (["compare", "--study", "arms.yaml"], "An arm cannot vary seed"),
    (["compare", "--set", "curriculum.buckets=1"], "its curriculum is plain training"),
    (["compare", "--target", "55"], "--target is a validation MRR"),
    ([*SUBMIT, "train"], "submit needs DATA"),
    ([*SUBMIT, "predict", "run"], "submit takes one of"),
    ([*SUBMIT, "train", "demo", "--set", "epochs=1"], "Did you mean 'train.epochs'?"),
    ([*SUBMIT, "train", "demo"], "No Ray dashboard answers"),
]


@pytest.mark.parametrize(
    ("argv", "message"), USER_ERRORS, ids=[message for _, message in USER_ERRORS]
)
def test_user_error_is_reported_before_ray_starts(argv, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    assert main(argv) == 2

    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and message in err and "secret" not in err
    assert not (tmp_path / "runs").exists() and not (tmp_path / "mlruns").exists()
    assert {name: (tmp_path / name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize(
    "available, capability, expected",
    [
        (True, (9, 0), "no code for the GPU (sm_90), only for sm_70, sm_86. Install its CUDA 11.8"),
        (True, (8, 0), "TORCH_CUDA_ARCH_LIST"),
        (False, (8, 6), "Update the driver"),
    ],
)
def test_unusable_gpu_is_reported_before_ray_starts(
    available, capability, expected, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    simulate_gpu(monkeypatch, available, capability)
    assert main(["train", TINY]) == 2
    message = capsys.readouterr().err
    assert expected in message and "resources.device=cpu" in message


@pytest.mark.parametrize("capability", [(7, 0), (7, 5), (8, 9)])
def test_binary_compatible_gpu_is_accepted(capability, monkeypatch):
    simulate_gpu(monkeypatch, True, capability)
    assert get_gpu_error() is None


def simulate_gpu(monkeypatch, available, capability):
    monkeypatch.setattr(torch.version, "cuda", "11.7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_70", "sm_86"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "GPU")
