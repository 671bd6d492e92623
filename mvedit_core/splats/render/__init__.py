"""Rasterisers, and the images that they make."""
