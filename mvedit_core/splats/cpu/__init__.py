"""The rasteriser that needs no compiler: Numba kernels with hand-derived gradients."""
