import os
import socket
import subprocess
import sys

import pytest
import torch
import two_processes
from jobs import JOBS
from safetensors.torch import load_file
from samples import stores

from heedful.engine.training import Schedule

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("torchrun"),
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface"),
]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The folder in which two processes ran, and what they printed."""
    folder = tmp_path_factory.mktemp("cluster")
    stores().to_csv(folder / "sales.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *place]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [*torchrun, two_processes.__file__]
    done = subprocess.run(
        command, cwd=folder, env=loopback, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return folder, done


def test_two_processes_share_the_batches_and_match_one(ran):
    with torch.random.fork_rng():
        alone = two_processes.teach(pieces=2)
    assert alone.pop("worked").tolist() == list(range(40))
    for rank in (0, 1):
        shared = load_file(ran[0] / f"taught{rank}")
        assert shared.pop("worked").tolist() == list(range(rank, 40, 2))
        torch.testing.assert_close(shared, alone)


@pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")
def test_so_does_a_whole_estimator(ran, monkeypatch):
    monkeypatch.setattr(Schedule, "compute_progress", two_processes.brief)
    alone = (job := JOBS["TextClassifier"]).new(device="cpu").fit(*job.data())
    shared = load_file(ran[0] / "TextClassifier0")
    torch.testing.assert_close(shared, alone.module_.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [name for name, job in JOBS.items() if not job.checkpoint])
def test_each_estimator_ends_the_same_in_both(ran, name):
    torch.testing.assert_close(*(load_file(ran[0] / f"{name}{rank}") for rank in (0, 1)))


def test_only_the_first_writes(ran):
    folder, done = ran
    assert [path.name for path in folder.glob("m?.safetensors")] == ["m0.safetensors"]
    assert len(done.stdout.splitlines()) == 1 + 3 * 2
    assert done.stderr.count("3 series of y") == 1
