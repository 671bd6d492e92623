"""Steering a denoiser toward the edits of neighbouring views."""
