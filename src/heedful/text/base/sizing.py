"""Selection of the network size and training schedule from the token count and budget."""

from dataclasses import dataclass

import torch

from heedful.engine.budget import synchronize_measurement
from heedful.nn import StackConfig

# width, layers.
_NETWORK_SIZES = ((64, 2), (96, 2), (128, 3), (192, 3), (256, 4), (384, 4), (512, 6))
_DEFAULT_FLOPS = 2e13  # without a budget: about five minutes on two cores
_FLOPS_PER_CORE_SECOND = 3.5e10  # for the first few cores; used only to size the network
_DEFAULT_EPOCHS, _MAX_EPOCHS, _FINE_TUNING_EPOCHS = 20, 100, 4
_MIN_PLANNED_STEPS = 300
# Up to about this size, a step on a GPU takes the time of its kernel launches, whatever its size.
_GPU_STEP_TOKENS, _MIN_GPU_STEPS_PER_EPOCH = 32_768, 25


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    config: StackConfig
    steps: int
    min_steps: int = 1  # run even after the budget has ended
    tokens_per_step: int
    rate: float
    is_fine_tuning: bool = False  # whether the network is pretrained


def plan_training(
    token_count: int, seconds: float | None, device: torch.device, config: StackConfig | None
) -> TrainingPlan:
    """Return the plan for training from scratch on `token_count` tokens.

    For a warm start, pass the existing network's `config`, which is kept.
    """
    cores = synchronize_measurement(torch.get_num_threads()) ** 0.8 if device.type == "cpu" else 16
    flop_budget = _DEFAULT_FLOPS if seconds is None else seconds * _FLOPS_PER_CORE_SECOND * cores
    stack_config = config or _select_stack_config(token_count, flop_budget)
    epochs = _DEFAULT_EPOCHS if seconds is None else _MAX_EPOCHS
    total_tokens = min(flop_budget / _estimate_flops_per_token(stack_config), epochs * token_count)
    tokens_per_step = int(min(800 + total_tokens**0.5, 16_384))
    if device.type != "cpu":
        tokens_per_step = max(
            tokens_per_step, min(token_count // _MIN_GPU_STEPS_PER_EPOCH, _GPU_STEP_TOKENS)
        )
    steps = max(
        int((total_tokens if seconds is None else epochs * token_count) / tokens_per_step),
        _MIN_PLANNED_STEPS,
    )
    learning_rate = (0.6 if config else 1.2) / stack_config.width  # higher for a narrower network
    return TrainingPlan(
        config=stack_config, steps=steps, tokens_per_step=tokens_per_step, rate=learning_rate
    )


def tuning_plan(
    token_count: int, example_count: int, seconds: float | None, config: StackConfig
) -> TrainingPlan:
    """Return the plan for fine-tuning: a few epochs, with up to about 32 examples per step.

    T5 has large weights, so it gets a higher learning rate.
    """
    tokens_per_step = int(min(32 * token_count / example_count, 2048))
    default_tokens = min(
        _FINE_TUNING_EPOCHS * token_count, 5 * _DEFAULT_FLOPS / _estimate_flops_per_token(config)
    )
    total_tokens = default_tokens if seconds is None else 2 * _FINE_TUNING_EPOCHS * token_count
    learning_rate = 4e-4 if config.relative_buckets else 0.05 / config.width
    steps = max(int(total_tokens / tokens_per_step), 30)
    return TrainingPlan(
        config=config,
        steps=steps,
        tokens_per_step=tokens_per_step,
        rate=learning_rate,
        is_fine_tuning=True,
    )


def make_stack_config(width: int, layers: int) -> StackConfig:
    return StackConfig(
        width=width,
        heads=max(2, width // 64),
        layers=layers,
        feed_forward=2 * width,
        activation="squared_relu",
        bias=False,
        rotary_base=1000.0,
    )


def _select_stack_config(token_count: int, flop_budget: float) -> StackConfig:
    """Return the largest config that `token_count` and `flop_budget` suffice to train."""
    configs = [make_stack_config(*shape) for shape in _NETWORK_SIZES]
    feasible = [
        config
        for config in configs
        if _count_parameters(config) <= 2 * token_count
        and flop_budget / _estimate_flops_per_token(config) >= 7 * _count_parameters(config)
    ]
    return (feasible or configs[:1])[-1]


def _count_parameters(config: StackConfig) -> int:
    return config.layers * config.width * (4 * config.width + 2 * config.feed_forward)


def _estimate_flops_per_token(config: StackConfig) -> int:
    """Return the FLOPs per token of a forward and backward pass.

    The estimate includes 50% extra for attention and the softmax layer.
    """
    return 9 * _count_parameters(config)
