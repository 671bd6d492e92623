"""The view-by-view loop."""

from .guided import edit_views
from .harmonize.harmonizing import harmonize_views
from .model_pass import view_seed

__all__ = ["edit_views", "harmonize_views", "view_seed"]
