"""Denoising: `heedful denoise` and `Denoiser`."""
