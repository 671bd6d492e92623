"""Our rasteriser. Projection and shading are one source for the CPU and the GPU."""
