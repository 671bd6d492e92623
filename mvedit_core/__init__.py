"""3D-consistent editing of multi-view captures and their Gaussian splats."""

__version__ = "0.3.0"
