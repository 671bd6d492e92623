"""Getting views and cameras from videos, from features and from networks."""
