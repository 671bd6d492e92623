"""Scores of a set of edited views."""

from .pixels import edit_metrics, warp_psnr

__all__ = ["edit_metrics", "warp_psnr"]
