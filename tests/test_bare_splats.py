"""A splat with no photos."""

import numpy as np
import pytest
import torch
from scenes import CPU, cropped, similarity, transformed

from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.orbit import OrbitSettings, parse_vector, plan_orbit
from mvedit_core.splats.pictures import splat_views
from mvedit_core.splats.rasterisers import render


def shell(norm):
    """A mottled grey ball, or with the maximum norm a box, of radius 1."""
    generator = torch.Generator().manual_seed(0)
    means = torch.nn.functional.normalize(torch.randn(6000, 3, generator=generator), norm)
    sh = 0.4 * torch.randn(6000, 1, 1, generator=generator).expand(-1, 1, 3)
    upright = torch.eye(4)[:1].expand(6000, 4)
    return Gaussians.from_activated(
        means, torch.full((6000, 3), 0.05), upright, torch.ones(6000), sh
    )


def centres(cameras):
    return np.array([camera.centre for camera in cameras])


def test_cameras_stand_upright_above_a_tilted_ground_and_frame_the_subject(garden_splat, host):
    for degrees in ([15, 30, -10], [170, 0, 0], [-90, 0, 0]):
        frame = similarity(degrees, 2, [5, 0, -3])
        splat = transformed(cropped(garden_splat, 2.5), frame)
        cameras, up = plan_orbit(splat, 64, OrbitSettings(24), host), -frame[:3, 1] / 2
        assert max(abs(camera.world_to_camera[0, :3] @ up) for camera in cameras) < 0.06
        assert all(camera.world_to_camera[1, :3] @ up < 0 for camera in cameras)
        assert ((centres(cameras) - frame[:3, 3]) @ up > 0).all()
        for camera in cameras:
            pixels = camera.project(splat.means)[0]
            assert ((pixels > 0) & (pixels < 64)).all(1).float().mean() > 0.95
            assert pixels[:, 0].std() > 8


def test_a_room_is_seen_from_inside_and_a_closed_object_from_outside(host):
    room = shell(torch.inf)
    assert np.abs(centres(plan_orbit(room, 64, OrbitSettings(), host))).max() < 0.6
    assert np.abs(centres(plan_orbit(room, 64, OrbitSettings(placement="around"), host))).max() > 2


def test_overrides(host):
    settings = OrbitSettings(8, "around", parse_vector("+X"), parse_vector("(1, 2, 3)"), 5, 30)
    offsets = centres(plan_orbit(shell(2), 64, settings, host)) - [1, 2, 3]
    np.testing.assert_allclose(np.linalg.norm(offsets, axis=1), 5)
    np.testing.assert_allclose(offsets[:, 0], 2.5)
    np.testing.assert_allclose(offsets[:, 1:].mean(0), 0, atol=1e-9)
    for text in ("1,2", "0,5 1,5 2,5", "nan,0,0", "up"):
        with pytest.raises(MVEditError, match="neither three numbers"):
            parse_vector(text)
    with pytest.raises(MVEditError, match="Up cannot be"):
        plan_orbit(shell(2), 64, OrbitSettings(up=(0, 0, 0)), host)


def test_an_edit_reaches_every_side_and_a_painted_background_none(host):
    ball = shell(2)
    views = splat_views(ball, 48, OrbitSettings(24, "around"), host)
    sampler = load_sampler("practice", "make it snowy", host)

    class Painter:  # the ball red, and all around it green
        codec, size = sampler.codec, sampler.size

        def sample(self, images, *_, **__):
            red, green = torch.eye(3)[:2, :, None, None]
            painted = (red * images * 1.6).where(images.mean(1, keepdim=True) < 0.8, green)
            return torch.cat([self.codec.encode(image) for image in painted])

    edited = edit_views(views, None, Painter(), host, GuidanceSettings("off"))
    tuned = finetune_splat(ball, edited, host, FinetuneSettings(1))
    colours = (0.5 + 0.282 * tuned.sh_dc).clamp(0, 1)
    assert (colours[:, 0] > colours[:, 1] + 0.2).float().mean() > 0.97
    before, after = (next(render(splat, views.cameras, CPU))[3] for splat in (ball, tuned))
    assert after[before == 0].max() < 0.05
