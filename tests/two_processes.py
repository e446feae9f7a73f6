"""What each process of tests/engine/test_cluster.py runs."""

import os
import sys
import warnings

import torch
from jobs import JOBS
from safetensors.torch import save_file

from heedful.cli.app import main
from heedful.engine import distributed
from heedful.engine.device import choose_hardware
from heedful.engine.training import Schedule, train
from heedful.vision.generate import vqvae_training


def teach(pieces):
    """A small network's weights after 20 steps, and which batches this process worked on."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    inputs, worked = torch.randn(40, 16, 4), []

    def loss(network, at):
        worked.append(at)
        return (network(inputs[at])[:, 0] - inputs[at].prod(1)).square().mean()

    schedule = Schedule(steps=20, learning_rate=0.01, muon=1.0, pieces=pieces)
    train(model, iter(range(40)), loss, schedule=schedule, hardware=choose_hardware("cpu"))
    return model.state_dict() | {"worked": torch.tensor(sorted(worked))}


def brief(schedule, step, seconds):
    return step / 3


if __name__ == "__main__":
    rank = os.environ["RANK"]
    distributed.join_process_group()
    save_file(teach(pieces=1), f"taught{rank}")
    (
        Schedule.compute_progress,
        leave,
        distributed.join_process_group,
        distributed.leave_process_group,
    ) = (
        brief,
        distributed.leave_process_group,
        lambda _: None,
        list,
    )
    vqvae_training._MIN_STEPS = 0
    warnings.simplefilter("ignore")
    for name, job in JOBS.items():
        if not job.checkpoint:
            options = {"random_state": None, "budget": "1h"} if name != "TextClassifier" else {}
            job.new(**options).fit(*job.data()).save(f"{name}{rank}")
    distributed.leave_process_group = leave
    sys.exit(main(["forecast", "sales.csv", "--horizon", "2", "--save", f"m{rank}.safetensors"]))
