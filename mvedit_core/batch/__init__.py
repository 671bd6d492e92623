"""Many jobs from one table: here, on a ComfyUI server, or on a Dask cluster."""
