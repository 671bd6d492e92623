"""Edit models, run by diffusers."""
