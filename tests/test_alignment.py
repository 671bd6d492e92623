"""A splat that is not where its cameras are."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import twin
from scenes import cropped, mean_psnr, repainted, similarity, transformed

from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.errors import MVEditError
from mvedit_core.garden.scene import exact_match
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.splats.align.check import aligned_to_splat, find_transform
from mvedit_core.splats.align.registration import Registration
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat

NO_SEARCH = patch.object(Registration, "__init__", side_effect=AssertionError("it searched"))


def pixels_off(views, splat, found, true):
    points = splat.means[splat.means.norm(dim=1) < 2].double()
    moved = points @ torch.tensor(true[:3, :3]).T + torch.tensor(true[:3, 3])
    errors = [c.transformed(found).project(moved)[0] - c.project(points)[0] for c in views.cameras]
    return float(torch.cat(errors).norm(dim=1).mean())


def test_a_splat_in_place_or_half_a_turn_from_it_needs_no_search(garden, garden_splat, host):
    with NO_SEARCH:
        assert aligned_to_splat(cropped(garden_splat, 2), garden, host) is garden
        turn = similarity([180, 0, 0], 1, 0)
        np.testing.assert_allclose(
            find_transform(transformed(garden_splat, turn), garden, host), turn, atol=1e-9
        )


@pytest.mark.parametrize(
    ("frame", "radius"),
    [
        (similarity([3, 0, -2], 1, [0, 0.05, 0]), 99),
        (similarity([20, 130, -35], 0.2, [3, -1, 8]), 99),
        (similarity([-100, 40, 10], 7, [-20, 0, 5]), 2),
    ],
    ids=["levelled", "moved", "moved and cropped"],
)
def test_a_moved_splat_is_found_to_half_a_pixel(garden, garden_splat, host, frame, radius):
    found = find_transform(transformed(cropped(garden_splat, radius), frame), garden, host)
    assert pixels_off(garden, garden_splat, found, frame) < 0.5


def test_it_is_matched_and_fine_tuned_in_its_own_frame(garden, garden_splat, host):
    moved = transformed(garden_splat, frame := similarity([10, 60, 0], 3, [1, 2, 3]))
    ours, true = match_by_depth(garden, moved, host).between(0, 1), exact_match(*garden.cameras[:2])
    both = (ours.confidence > 0.5) & (true.confidence > 0.5)
    assert both.float().mean() > 0.4
    assert (64 * (ours.warp_ab - true.warp_ab)).norm(dim=-1)[both].median() < 1
    edited = repainted(garden, host, lambda view: view.image().roll(1, 0))
    tuned = finetune_splat(moved, edited, host, FinetuneSettings(epochs=1, geometry="frozen"))
    assert torch.equal(tuned.means, moved.means)
    assert mean_psnr(tuned, edited.transformed(frame)) > mean_psnr(garden_splat, garden) - 1


@pytest.mark.parametrize("applied", [None, [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]])
def test_nerfstudios_side_file_is_applied(garden, garden_splat, host, tmp_path, applied):
    write_transforms(garden, tmp_path, host.progress)
    document = json.loads((path := tmp_path / "transforms.json").read_text())
    path.write_text(json.dumps(document | {"applied_transform": applied}))
    rigid = similarity([-80, 5, 30], 1, [2, -1, 0.5])
    side = {"transform": (rigid[:3] @ np.vstack([applied or np.eye(4)[:3], [0, 0, 0, 1]])).tolist()}
    (tmp_path / "dataparser_transforms.json").write_text(json.dumps(side | {"scale": 0.16}))
    frame = np.diag([0.16, 0.16, 0.16, 1]) @ rigid
    with NO_SEARCH:
        found = find_transform(
            transformed(garden_splat, frame), load_views(read_capture(tmp_path), host), host
        )
    np.testing.assert_allclose(found, frame, atol=1e-9)


def test_a_real_side_file_is_read(data, garden, host, tmp_path):
    write_transforms(garden.subset([0]), tmp_path, host.progress)
    (tmp_path / "dataparser_transforms.json").symlink_to(
        data / "cameras/dataparser_transforms.json"
    )
    frame = load_views(read_capture(tmp_path), host).splat_transforms[0]
    assert (frame @ [0, 0, 1, 1])[0] == pytest.approx(0.0126665 * 19.66654, rel=1e-5)


def test_another_scene_is_refused_with_the_way_out(garden, garden_splat, host):
    mirrored = replace(garden_splat, means=garden_splat.means * torch.tensor([-1, 1, 1]))
    for splat in (twin.random_gaussians(3000), mirrored):
        with pytest.raises(MVEditError, match=r"another scene.*Splat to Views"):
            aligned_to_splat(splat, garden, host)
