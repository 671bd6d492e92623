"""Running out of memory, and NaN."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from scenes import empty_the_caches

from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.errors import MVEditError
from mvedit_core.guidance.settings import GuidanceSettings, PaperSettings
from mvedit_core.imaging.perceptual import Perceptual
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat

OFF, FREE = GuidanceSettings(mode="off"), FinetuneSettings(epochs=1, geometry="free")


def run_out():
    torch.empty(2**60, dtype=torch.uint8)  # the allocator's own error


def practice(host, hook=None):
    sampler = load_sampler("practice", "make it snowy", host, SamplerSettings(steps=4))
    if hook:
        sampler.editor.denoiser.register_forward_hook(lambda _, inputs, output: hook(output))
    return sampler


def lpips_that_holds(pixels, seen):
    real = Perceptual.__call__

    def limited(self, a, b):
        seen.append(a[:, 0].numel())
        return run_out() if seen[-1] > pixels else real(self, a, b)

    return patch.object(Perceptual, "__call__", limited)


def test_the_sampler_goes_on_in_smaller_batches(garden, host):
    views, batches, freed = garden.subset([0, 1]), [], []

    def only_one_fits(output):
        batches.append(len(output))
        return run_out() if len(output) > 1 else None

    host = replace(host, reserve=freed.append)
    frugal = edit_views(views, None, practice(host, only_one_fits), host, OFF)
    assert (batches, len(freed)) == ([3] + [1] * 24, 1)
    for a, b in zip(frugal, edit_views(views, None, practice(host), host, OFF), strict=True):
        torch.testing.assert_close(a.image(), b.image(), atol=1.01 / 255, rtol=0)


def test_when_nothing_fits_the_message_names_the_setting(garden, garden_splat, host):
    with pytest.raises(MVEditError, match=r"Out of memory while editing\. Lower the size"):
        edit_views(garden, None, practice(host, lambda _: run_out()), host, OFF)
    with lpips_that_holds(0, []), pytest.raises(MVEditError, match=r"fine-tuning.* Lower the size"):
        finetune_splat(garden_splat, garden.subset([0]), host, FREE)


def test_lpips_takes_fewer_patches_and_smaller_crops(garden, garden_splat, host):
    views, paper = garden.subset([0, 1]), PaperSettings(patches=4, patch_size=16, backward_steps=1)
    matches = match_by_depth(views, garden_splat, host)
    with lpips_that_holds(2 * 16**2, seen := []):
        edit_views(
            views, matches, practice(host), host, GuidanceSettings(mode="paper", paper=paper)
        )
    assert (seen[0], set(seen[1:])) == (4 * 16**2, {2 * 16**2})
    with lpips_that_holds(64**2, seen := []):
        finetune_splat(garden_splat, views, host, FREE)
    assert seen == [128 * 96, 64**2, 64**2]


def test_a_view_that_turns_to_nan_is_named_and_spreads_nowhere(garden, garden_matches, host):
    calls = []

    def spoil_the_third_view(output):
        calls.append(1)
        return output * torch.nan if len(calls) == 10 else None

    third = garden[garden_matches.plan()[2].view]
    with pytest.raises(MVEditError, match=f"{third.name} turned to NaN"):
        edit_views(garden, garden_matches, practice(host, spoil_the_third_view), host)
    assert len(calls) == 12
    again = edit_views(garden, garden_matches, practice(host), host)
    resumed = [view.image() for view in again]
    empty_the_caches(host)
    clean = edit_views(garden, garden_matches, practice(host), host)
    for image, view in zip(resumed, clean, strict=True):
        torch.testing.assert_close(image, view.image(), atol=1.1 / 255, rtol=0)
