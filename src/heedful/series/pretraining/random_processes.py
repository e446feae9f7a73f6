"""Random parameters and processes, generated in batches on PyTorch's default device.

Shapes: B series, T time steps. Per-series parameters are (B, 1), and processes are (B, T).
"""

import math

import torch
from torch import Tensor


class ProcessSampler:
    """Samples per-series parameters (B, 1) and random processes (B, T) from torch's global RNG."""

    def __init__(self, series_count: int, step_count: int) -> None:
        self.series_count, self.step_count = series_count, step_count
        self.time = torch.arange(step_count)

    def sample_uniform(self, low: float = 0, high: float = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.series_count, 1)

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high)).exp()

    def sample_bernoulli(self, probability: Tensor | float) -> Tensor:
        return self.sample_uniform() < probability

    def sample_normal(self) -> Tensor:
        return torch.randn(self.series_count, 1)

    def mask_series(self, component: Tensor, keep_probability: Tensor | float) -> Tensor:
        """Keep each row of `component` with `keep_probability`, and set the others to 0."""
        return component * self.sample_bernoulli(keep_probability)

    def sample_white_noise(self) -> Tensor:
        return torch.randn(self.series_count, self.step_count)

    def sample_innovations(self) -> Tensor:
        """White noise, with heavy tails and stochastic volatility in some series."""
        noise = self.sample_white_noise()
        log_scale = self.mask_series(self.sample_white_noise() * self.sample_uniform(0, 0.6), 0.6)
        log_volatility = self.sample_ar1_noise(self.sample_log_uniform(10, 500))
        log_volatility = self.mask_series(log_volatility * self.sample_uniform(0, 0.5), 0.5)
        return noise * (log_scale + log_volatility).exp()

    def sample_events(self, rate: Tensor) -> Tensor:
        """A Bernoulli process of 0.0 and 1.0, with probability `rate` per time step."""
        return (torch.rand(self.series_count, self.step_count) < rate).float()

    def sample_filtered_noise(self, kernel: Tensor, innovations: Tensor | None = None) -> Tensor:
        """Stationary noise of unit variance. The convolution is circular, so needs no burn-in."""
        fft_size = 2 * self.step_count  # with less, later innovations would wrap into the past
        noise = torch.randn(self.series_count, fft_size)
        if innovations is not None:
            noise[:, : self.step_count] = innovations
        kernel = kernel / kernel.norm(dim=1, keepdim=True)
        spectrum = torch.fft.rfft(noise) * torch.fft.rfft(kernel, fft_size)
        filtered_noise: Tensor = torch.fft.irfft(spectrum)
        return filtered_noise[:, : self.step_count]

    def sample_ar1_noise(self, timescale: Tensor, innovations: Tensor | None = None) -> Tensor:
        """AR(1) noise with coefficient exp(-1 / timescale)."""
        return self.sample_filtered_noise((-self.time / timescale).exp(), innovations)

    def sample_ar2_noise(self, timescale: Tensor) -> Tensor:
        """Smooth AR(2) noise with a double root at exp(-1 / timescale)."""
        return self.sample_filtered_noise((self.time + 1) * (-self.time / timescale).exp())

    def sample_seasonal_dummies(self, period: Tensor, phase: Tensor, max_period: int) -> Tensor:
        """An independent standard normal effect for each value of `phase` modulo `period`."""
        effects = torch.randn(self.series_count, max_period)
        return effects.gather(1, phase.remainder(period).long().clamp(max=max_period - 1))

    def sample_fourier_series(
        self, period: Tensor, phase: Tensor, harmonic_count: int = 6
    ) -> Tensor:
        """A smooth periodic function of about unit variance, skewed in some series."""
        spectral_decay = self.sample_uniform(0.4, 2.2)
        total = variance = torch.zeros(())
        angle = 2 * math.pi * phase.remainder(period) / period
        for harmonic in range(1, harmonic_count + 1):
            amplitude = self.sample_normal().abs() + 0.5 * (harmonic == 1)
            amplitude = harmonic**-spectral_decay * amplitude
            total = total + amplitude * (harmonic * angle + self.sample_uniform(0, 7)).sin()
            variance = variance + amplitude**2 / 2
        total = total / variance.sqrt()
        skew = self.mask_series(self.sample_uniform(-0.8, 0.8), 0.4) + 1e-3
        return ((skew * total).exp() - 1) / skew / (1 + skew**2)


def apply_causal_filter(values: Tensor, kernel: Tensor) -> Tensor:
    """Linear convolution of `values` (B, T) with `kernel` (B, T), truncated to T steps."""
    step_count = values.shape[1]
    fft_size = 2 * step_count
    spectrum = torch.fft.rfft(values, fft_size) * torch.fft.rfft(kernel, fft_size)
    filtered_values: Tensor = torch.fft.irfft(spectrum)
    return filtered_values[:, :step_count]
