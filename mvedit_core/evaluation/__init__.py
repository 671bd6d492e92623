"""Scores of a set of edited views."""

from .pixels import guards, warp_psnr

__all__ = ["guards", "warp_psnr"]
