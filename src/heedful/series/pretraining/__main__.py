"""`python -m heedful.series.pretraining`: train weights for the built-in forecaster."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from heedful.engine.budget import Budget
from heedful.engine.device import choose_hardware, use_seed
from heedful.errors import HeedfulError, OptionError
from heedful.files import check_outputs, check_suffix
from heedful.nn.models.builtin_forecaster import BuiltinForecastNetwork
from heedful.series.builtin.prediction import load_builtin_network
from heedful.series.pretraining.corpus import read_corpus
from heedful.series.pretraining.training import (
    PretrainingConfig,
    pretrain_network,
    save_weights,
    split_by_source,
)

DEFAULT_CONFIG = PretrainingConfig()
app = App(help_format="plaintext", result_action="return_value")


@app.default
def run_pretraining(
    *,
    save: Path,
    corpus: Path | None = None,
    validation_sources: str = "",
    initial_weights: Path | None = None,
    budget: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    config: Annotated[PretrainingConfig, Parameter(name="*")] = DEFAULT_CONFIG,
) -> None:
    """Pre-train the built-in forecaster's network, and print its losses as CSV.

    Parameters
    ----------
    save
        The .safetensors file to write the weights to.
    corpus
        A directory of SOURCE.FREQUENCY.parquet files. Without it, all series are synthetic.
    validation_sources
        The corpus sources to hold out for validation, such as a,b.
    initial_weights
        The weights to start from. Without them, training starts from random weights.
    budget
        The maximum wall time, such as 10m.
    device
        The device to train on.
    """
    check_suffix(save, [".safetensors"])
    check_outputs([save], [initial_weights] if initial_weights else [])
    if initial_weights and not initial_weights.is_file():
        raise OptionError(f"The initial weights {initial_weights} are not a file.")
    time_budget, hardware = Budget(budget), choose_hardware(device)
    files, tasks = split_by_source(
        read_corpus(corpus) if corpus else [], set(validation_sources.split(",")) - {""}
    )
    with use_seed(config.seed, hardware.device):
        network = (
            load_builtin_network(initial_weights) if initial_weights else BuiltinForecastNetwork()
        )
        history = pretrain_network(
            network, files, tasks, config, hardware, time_budget.allocate_seconds(1)
        )
    save_weights(network, save)
    print("step,seconds,training_loss,validation_loss")
    for check in history.checks:
        print(*(f"{value:g}" for value in check), sep=",")


if __name__ == "__main__":
    try:
        app()
    except HeedfulError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
