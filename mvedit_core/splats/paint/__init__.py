"""Putting paint on a splat, sharply and without touching the rest of it."""
