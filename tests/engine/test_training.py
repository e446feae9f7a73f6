import copy
import itertools

import pytest
import torch

from heedful.engine import training
from heedful.engine.budget import Budget
from heedful.engine.device import WorkerPool, choose_hardware, map_in_parallel
from heedful.engine.optimizer import Optimiser
from heedful.errors import OptionError, TrainingError

X = torch.linspace(-1, 1, 32)[:, None]


def error(model, slope):
    return (model(X).float() - slope * X).square().mean()


def run(batches, validation_slope=2.0, precision="float32", **options):
    """Teach a line, which starts flat, the slopes in `batches`."""
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    history = training.train(
        model,
        iter(batches),
        error,
        validate=None if validation_slope is None else lambda m: float(error(m, validation_slope)),
        schedule=training.Schedule(
            **{"steps": 160, "learning_rate": 0.1, "weight_decay": 0} | options
        ),
        hardware=choose_hardware("cpu", precision),
    )
    return model.weight.item(), history


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("validation_slope", [2.0, None])
def test_learns(validation_slope, precision):
    slope, _ = run(itertools.repeat(2.0), validation_slope, precision)
    assert slope == pytest.approx(2, abs=0.05)


def test_stops_early_and_keeps_the_untrained_model_if_it_was_best():
    slope, history = run(itertools.repeat(2.0), validation_slope=-1.0)
    assert (slope, history.best_step, history.checks[-1].step) == (0, 0, 40)


def test_averaging_steadies_the_weights():
    def miss(averaging):
        slopes = (2 + torch.randn(160, generator=torch.Generator().manual_seed(0))).tolist()
        _, history = run(slopes, learning_rate=0.5, averaging=averaging, early_stopping_rounds=99)
        return sum(check.validation_loss for check in history.checks[4:])

    assert miss(0.1) < miss(1e-9) / 2


def test_a_budget_fits_the_whole_schedule_into_its_time(monkeypatch):
    monkeypatch.setattr(training.time, "monotonic", itertools.count().__next__)
    slope, history = run(itertools.repeat(2.0), None, steps=10**6, seconds=200)
    assert 150 < history.checks[-1].step <= 200
    assert slope == pytest.approx(2, abs=0.05)


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(TrainingError, match="step 3"):
        run([2.0, 2.0, float("nan")])


def test_ctrl_c_keeps_the_best_so_far():
    def batches():
        yield from [2.0] * 90
        raise KeyboardInterrupt

    slope, history = run(batches())
    assert history.interrupted
    assert slope == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("5m", 300), ("1.5h", 5400), (20, 20)])
def test_budgets(text, seconds):
    assert Budget(text).allocate_seconds(0.5) == pytest.approx(seconds / 2, rel=0.2)


@pytest.mark.parametrize("text", ["soon", "0s", "-5", "5 days"])
def test_bad_budgets(text):
    with pytest.raises(OptionError, match="--budget"):
        Budget(text)


def test_a_missing_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(OptionError, match="no cuda device"):
        choose_hardware("cuda")


def test_parallel_pieces_all_run_and_leave_the_threads_as_they_were():
    done, threads = [], torch.get_num_threads()
    map_in_parallel(done.append, range(0, 50, 10), torch.device("cpu"))
    assert (sorted(done), torch.get_num_threads()) == ([0, 10, 20, 30, 40], threads)


def test_the_optimiser_steps_as_pytorchs_class_does():
    ours, hardware = torch.nn.Linear(1, 1), choose_hardware("cpu")
    theirs = copy.deepcopy(ours)
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    oracle = torch.optim.AdamW(groups, 0.1, (0.9, 0.98), weight_decay=0.2, fused=True)
    optimiser = Optimiser(ours, 0.2, None, WorkerPool(1, hardware.device), hardware.precision)
    for _ in range(5):
        for model in (ours, theirs):
            model.zero_grad()
            (error(model, 2) / 100).backward()
        optimiser.update_weights(0.1, 1.0)
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
