"""Image classification and text-to-image generation."""
