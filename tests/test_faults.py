"""Whatever stops a command, earlier files stay whole and the message says what happened."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from jobs import JOBS
from safetensors.torch import load_file
from samples import stores

from heedful.cli.app import main
from heedful.cli.resuming import _fingerprint_input
from heedful.engine import checkpoints
from heedful.engine.budget import Budget
from heedful.engine.training import Schedule
from heedful.errors import ModelError

TRAIN = ["forecast", "sales.csv", "--horizon", "7", "--save", "m.safetensors", "--out", "next.csv"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def folder(tmp_path, monkeypatch, model):
    """With sales.csv, an earlier model and an earlier result. Gives their contents."""
    monkeypatch.chdir(tmp_path)
    stores().to_csv("sales.csv", index=False)
    model.save("m.safetensors")
    Path("next.csv").write_text("earlier")
    return {path: path.read_bytes() for path in Path().iterdir()}


def untouched(folder):
    return all(path.read_bytes() == content for path, content in folder.items())


def in_a_process(fault, arguments, **options):
    """Run the command once the code `fault` has."""
    code = f"import os, signal, sys\n{fault}\nfrom heedful.cli.app import main\nsys.exit(main())"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=120, **options)


def signal_at_a_step(name):
    return f"""
from heedful.engine import checkpoints, training
checkpoints.INTERVAL, checkpoints._WRITE_TIME_FACTOR = 0, 0
done = training.Schedule.compute_progress
def signalling(schedule, step, seconds):
    if step == 25:
        os.kill(os.getpid(), signal.{name})
    return done(schedule, step, seconds)
training.Schedule.compute_progress = signalling
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@posix
@pytest.mark.slow
def test_killed_in_training_it_resumes_to_the_same_model(folder, model, capsys, monkeypatch):
    assert in_a_process(signal_at_a_step("SIGKILL"), TRAIN).returncode == -signal.SIGKILL
    assert untouched(folder)
    assert main([*TRAIN, "--resume", "--seed", "1"]) == 2
    assert "other data or options" in capsys.readouterr().err
    steps, done = [], Schedule.compute_progress
    monkeypatch.setattr(
        Schedule, "compute_progress", lambda *given: steps.append(given[1]) or done(*given)
    )
    assert main([*TRAIN, "--resume"]) == 0
    assert steps[0] == 25
    forecast = pd.read_csv("next.csv")["forecast"].tolist()
    assert forecast == pytest.approx(model.predict(stores())["forecast"].tolist(), rel=1e-4)
    assert not Path("m.safetensors.checkpoint").exists()
    assert main([*TRAIN, "--resume"]) == 2
    assert "There is no m.safetensors.checkpoint" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")
@pytest.mark.parametrize("name", ["TextClassifier", "ImageGenerator", "Imputer"])
@pytest.mark.slow
def test_resuming_in_a_later_stage_repeats_no_step(name, tmp_path, monkeypatch):
    job, steps, last = JOBS[name], [], None

    def done(_, step, __):
        if len(steps) == last:
            raise SystemError
        steps.append(step)
        return step / 6

    def fit(resume):
        kept = checkpoints.CheckpointStore(tmp_path / "kept", lambda: "job", resume, True)
        with checkpoints.use_checkpoint_store(kept):
            job.new().fit(*job.data()).save(tmp_path / "a.safetensors")
        return load_file(tmp_path / "a.safetensors")

    monkeypatch.setattr(Schedule, "compute_progress", done)
    whole, count = {name: tensor.clone() for name, tensor in fit(False).items()}, len(steps)
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "_WRITE_TIME_FACTOR", 0)
    last, steps = count - 2, []
    with pytest.raises(SystemError):
        fit(False)
    last = None
    torch.testing.assert_close(fit(True), whole, rtol=0, atol=0)
    assert len(steps) == count > 6


def test_a_budget_leads_to_the_same_plan_however_the_clock_runs(tmp_path, monkeypatch):
    def seconds(resume, allowance):
        kept = checkpoints.CheckpointStore(tmp_path / "kept", lambda: "job", resume, True)
        with checkpoints.use_checkpoint_store(kept):
            shares = [Budget(allowance).allocate_seconds(1)]
            kept.save_if_due(lambda: checkpoints.StageState({"plan": [1], "seconds": 7}, {}))
            return kept, [*shares, Budget(allowance).allocate_seconds(1)]

    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    (_, first), (kept, again) = seconds(False, "2h"), seconds(True, "1h")
    assert again[0] == first[0] > 3600 >= again[1]
    with pytest.raises(ModelError, match="another number of processes"):
        kept.pop_saved_stage([2])


@posix
@pytest.mark.slow
def test_killed_in_saving(folder):
    fault = "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)"
    assert in_a_process(fault, [*TRAIN, "--budget", "0.01s"]).returncode == -signal.SIGKILL
    assert untouched(folder)


@posix
@pytest.mark.slow
def test_ctrl_c(folder):
    stopped = in_a_process(signal_at_a_step("SIGINT"), TRAIN)
    assert stopped.returncode == 130
    assert "The best model so far is in m.safetensors" in stopped.stderr
    assert "--resume" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert Path("next.csv").read_text() == "earlier"
    assert main(["forecast", "sales.csv", "--model", "m.safetensors"]) == 0


@posix
@pytest.mark.slow
def test_a_disk_that_fills(folder):
    """A cap on the size of files fails a write part way through, as a full disk does."""
    fault = """
import resource
from heedful.engine import checkpoints
checkpoints.INTERVAL = 0
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
"""
    full = in_a_process(fault, [*TRAIN, "--budget", "0.01s"])
    assert full.returncode == 2
    assert "Training goes on with no new checkpoint" in full.stderr
    assert "Error: Cannot write m.safetensors: File too large" in full.stderr
    assert untouched(folder)
    assert set(Path().iterdir()) == set(folder)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
def test_standard_output_on_a_full_disk(folder):
    with open("/dev/full", "wb") as stream:
        full = in_a_process("", ["info", "m.safetensors", "--json"], stdout=stream)
    assert (full.returncode, full.stderr) == (
        2,
        "Error: Cannot write the result: the disk is full.\n",
    )


@posix
@pytest.mark.slow
def test_a_closed_pipe(folder):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = ["forecast", "sales.csv", "--model", "m.safetensors", "--quiet"]
    closed = in_a_process("", arguments, stdout=writing)
    os.close(writing)
    assert (closed.returncode, closed.stderr) == (141, "")


@pytest.mark.parametrize("out", ["sales.csv/a.csv", "a" * 300 + ".csv", "taken.csv"])
def test_an_output_that_cannot_be_written_stops_it_before_training(folder, out, capsys):
    Path("taken.csv").mkdir()
    assert main([*TRAIN[:-1], out]) == 2
    assert "Error: Cannot write" in capsys.readouterr().err
    assert untouched(folder)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"",
        lambda whole: b"PK\x03\x04" + whole,
        lambda whole: whole.replace(b'{\\"format\\": 1', b'{\\"format\\": 7'),
    ],
    ids=["cut", "empty", "foreign", "newer"],
)
def test_a_model_file_that_cannot_be_opened(folder, damage, capsys):
    Path("bad.safetensors").write_bytes(damage(folder[Path("m.safetensors")]))
    for command in (["info"], ["forecast", "sales.csv", "--out", "next.csv", "--model"]):
        assert main([*command, "bad.safetensors"]) == 2
        assert capsys.readouterr().err.startswith("Error: bad.safetensors ")
    assert untouched(folder)


def test_a_damaged_checkpoint(folder, capsys):
    Path("m.safetensors.checkpoint").write_bytes(folder[Path("m.safetensors")])
    assert main([*TRAIN, "--resume"]) == 2
    assert "not a whole checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["metadata.csv", "captions.csv", "a.txt"])
def test_other_captions_make_a_folder_other_data(write, name):
    before = _fingerprint_input(write("red", name).parent)
    assert _fingerprint_input(write("green", name).parent) != before
