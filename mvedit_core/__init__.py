"""3D-consistent editing of multi-view captures and their Gaussian splats."""
