"""The view-by-view loop."""

from .batch import view_seed
from .harmonizing import harmonize_views
from .loop import edit_views

__all__ = ["edit_views", "harmonize_views", "view_seed"]
