"""A splat from three or four views, by making more views between them (section 4.4)."""
