"""Gaussian splats: their files, rendering and training."""
