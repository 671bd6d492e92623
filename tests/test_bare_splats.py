"""A splat with no photos."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import twin
from comfy_server import example, node
from graphs import exported
from PIL import Image
from scenes import CPU, cropped, similarity, transformed
from scipy.spatial.transform import Rotation

from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.imaging.operations import from_pil
from mvedit_core.splats.files import read_splat, usual_up, write_splat
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.orbit import OrbitSettings, find_subject, parse_vector, plan_orbit
from mvedit_core.splats.render.images import splat_views
from mvedit_core.splats.render.rasterisers import render
from mvedit_core.splats.rotating import rotated
from mvedit_core.splats.upright import up_of_cameras


def shell(norm):
    """A mottled grey ball, or with the maximum norm a box, of radius 1."""
    generator = torch.Generator().manual_seed(0)
    means = torch.nn.functional.normalize(torch.randn(6000, 3, generator=generator), norm)
    sh = 0.4 * torch.randn(6000, 1, 1, generator=generator).expand(-1, 1, 3)
    upright = torch.eye(4)[:1].expand(6000, 4)
    return Gaussians.from_activated(
        means, torch.full((6000, 3), 0.05), upright, torch.ones(6000), sh
    )


def centres(orbit):
    return np.array([camera.centre for camera in orbit.cameras])


def test_cameras_stand_upright_above_a_tilted_ground_and_frame_the_subject(garden_splat, host):
    for degrees in ([15, 30, -10], [170, 0, 0], [-90, 0, 0], [20, 0, 100]):
        frame = similarity(degrees, 2, [5, 0, -3])
        splat = transformed(cropped(garden_splat, 2.5), frame)
        cameras, up = (
            plan_orbit(splat, 64, OrbitSettings(count=24), host).cameras,
            -frame[:3, 1] / 2,
        )
        assert max(abs(camera.world_to_camera[0, :3] @ up) for camera in cameras) < 0.06
        assert all(camera.world_to_camera[1, :3] @ up < 0 for camera in cameras)
        assert all((camera.centre - frame[:3, 3]) @ up > 0 for camera in cameras)
        for camera in cameras:
            pixels = camera.project(splat.means)[0]
            assert ((pixels > 0) & (pixels < 64)).all(1).float().mean() > 0.95
            assert pixels[:, 0].std() > 8


def test_a_room_is_seen_from_inside_and_a_closed_object_from_outside(host):
    room = shell(torch.inf)
    assert np.abs(centres(plan_orbit(room, 64, OrbitSettings(), host))).max() < 0.6
    assert np.abs(centres(plan_orbit(room, 64, OrbitSettings(placement="around"), host))).max() > 2


def test_a_large_splat_is_told_to_be_a_room_or_an_object_from_a_sample(
    garden_splat, host, monkeypatch
):
    monkeypatch.setattr("mvedit_core.splats.orbit._MOST_RENDERED", 4000)
    walls = shell(torch.inf)
    specks = walls[torch.arange(300_000) % 100]
    specks.log_scales.fill_(-9)
    assert find_subject(walls.joined(specks), OrbitSettings(), host).placement == "inside"
    assert find_subject(cropped(garden_splat, 2.5), OrbitSettings(), host).placement == "around"


def test_overrides(host):
    settings = OrbitSettings(
        count=8,
        placement="around",
        up=parse_vector("+X"),
        centre=parse_vector("(1, 2, 3)"),
        radius=5,
        elevation=30,
    )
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
    views = splat_views(
        ball, plan_orbit(ball, 48, OrbitSettings(count=24, placement="around"), host).cameras, host
    )
    sampler = load_sampler("practice", "make it snowy", host)

    class Painter:  # the ball red, and all around it green
        vae, size = sampler.vae, sampler.size

        def sample(self, images, *_, **__):
            red, green = torch.eye(3)[:2, :, None, None]
            painted = (red * images * 1.6).where(images.mean(1, keepdim=True) < 0.8, green)
            return torch.cat([self.vae.encode(image) for image in painted])

    edited = edit_views(views, None, Painter(), host, GuidanceSettings(mode="off"))
    tuned = finetune_splat(ball, edited, host, FinetuneSettings(epochs=1))
    colours = (0.5 + 0.282 * tuned.sh_dc).clamp(0, 1)
    assert (colours[:, 0] > colours[:, 1] + 0.2).float().mean() > 0.97
    before, after = (next(render(splat, views.cameras, CPU))[3] for splat in (ball, tuned))
    assert after[before == 0].max() < 0.05


def made_of(*parts):
    """Each part is the count, the middle and the half sides of a box, whose faces are sampled."""
    generator, means = torch.Generator().manual_seed(0), []
    for count, middle, sides in parts:
        sides = torch.tensor(sides)
        points = 2 * torch.rand(count, 3, generator=generator) - 1
        axes = torch.multinomial(sides.prod() / sides, count, True, generator=generator)
        points[range(count), axes] = points[range(count), axes].sign()
        means.append(torch.tensor(middle) + points * sides)
    count = sum(map(len, means))
    return replace(
        shell(2).map(lambda value: value[:1].repeat_interleave(count, 0)),
        means=torch.cat(means),
        log_scales=torch.full((count, 3), -4.5),
    )


LEGS = [(300, (x, 0.35, z), (0.03, 0.35, 0.03)) for x in (-0.55, 0.55) for z in (-0.35, 0.35)]
# Each stands with -y up, and has a large flat part that is no floor.
OBJECTS = {
    "guitar": [
        (5000, (0, 0.25, 0), (0.2, 0.25, 0.05)),
        (700, (0, -0.25, -0.04), (0.03, 0.25, 0.01)),
    ],
    "table": [(4000, (0, 0, 0), (0.6, 0.01, 0.4)), *LEGS],
    "person": [(4000, (0, 0, 0), (0.2, 0.75, 0.12)), (800, (0, -0.87, 0), (0.09, 0.12, 0.1))],
    "cabinet": [(6000, (0, 0, 0), (0.5, 0.3, 0.15))],
}


@pytest.mark.parametrize("name", OBJECTS)
@pytest.mark.parametrize("kind", ["ply", "spz"])
def test_with_no_floor_the_formats_convention_holds(host, name, kind):
    turn = similarity([180 * (kind == "spz"), 0, 0], 1, [0, 0, 0])
    settings = OrbitSettings(placement="around", usual_up=usual_up(kind))
    orbit = plan_orbit(transformed(made_of(*OBJECTS[name]), turn), 64, settings, host)
    assert f"Up is {'+' if kind == 'spz' else '-'}y, as is usual" in str(orbit)
    np.testing.assert_allclose(up_of_cameras(orbit.cameras), -turn[:3, 1], atol=0.01)


def test_a_real_floor_overrules_the_convention(host):
    scene = made_of(*OBJECTS["person"], (5000, (0, 0.75, 0), (1.2, 0.005, 1.2)))
    orbit = plan_orbit(scene, 64, OrbitSettings(usual_up=usual_up("spz")), host)
    assert "Up is -y, going by the splat's floor" in str(orbit)


def test_cameras_move_in_past_a_background_that_would_hide_the_subject(host):
    trees = [(100, (2 * np.cos(a), -0.5, 2 * np.sin(a)), (0.3, 1.5, 0.3)) for a in range(19)]
    scene = made_of((6000, (0.0, 0, 0), (0.3, 0.3, 0.3)), *trees)
    scene = replace(scene, means=scene.means.float(), log_scales=scene.log_scales + 1.5)
    cameras = plan_orbit(scene, 64, OrbitSettings(placement="around"), host).cameras
    assert all(0.6 < np.linalg.norm(camera.centre) < 2.2 for camera in cameras)


def test_a_rotated_splat_looks_the_same_from_rotated_cameras():
    splat, camera = twin.random_gaussians(300, degree=3), twin.tilted_camera()
    frame = similarity([40, -70, 110], 1, [0, 0, 0])
    (before,) = render(splat, [camera], CPU)
    (after,) = render(rotated(splat, frame[:3, :3]), [camera.transformed(frame)], CPU)
    torch.testing.assert_close(after, before, atol=2e-3, rtol=0)


def test_the_command_states_its_guess_shows_a_view_and_can_set_a_file_upright(
    mvedit, data, tmp_path
):
    plant = read_splat(data / "splats/plant.splat")
    write_splat(
        transformed(plant, similarity([180, 0, 0], 1, [0, 0, 0])), spz := tmp_path / "a.spz"
    )
    options = ("--model", "practice", "--prompt", "make it snowy", "--on", "none", "--click", "1,1")
    message = mvedit("edit", spz, *options, "--size", 64, "--out", tmp_path / "out", fails=True)
    assert "Up is +y, as is usual for such a file" in message
    picture = from_pil(Image.open(re.findall("One view is saved as (.*)", message)[0]))
    greenness = (picture[1] - picture[2]).mean(1)
    assert greenness[:32].sum() > 2 * greenness[32:].sum()  # the leaves are above the pot

    mvedit("convert", spz, tmp_path / "b.ply", "--upright")
    heights = [g.means[:, 1] for g in (read_splat(tmp_path / "b.ply"), plant)]
    torch.testing.assert_close(*heights, atol=1e-3, rtol=0)


def test_the_node_states_its_guess_and_shows_one_view(server):
    graph = {key: example("splat_only")[key] for key in "12"}
    graph["3"] = node("End", anything=["1", 0])
    graph["2"]["inputs"]["file"] = "garden.ply"
    graph["1"]["inputs"] |= {"count": 6, "size": 48}
    shown = server.run(graph)["outputs"].get("1", {})
    assert len(shown.get("images", [])) == 1
    assert "Up is -y" in shown["text"][0]


def test_the_users_up_rights_the_viewer_and_the_file_only_if_asked(server, data, tmp_path):
    plant = read_splat(data / "splats/plant.splat").map(lambda value: value[::8])
    write_splat(
        lying := transformed(plant, similarity([0, 0, 90], 1, [0, 0, 0])),
        server.base / "input/lying.ply",
    )
    graph = {key: entry for key, entry in example("splat_only").items() if key not in {"11", "12"}}
    graph["2"]["inputs"]["file"], graph["6"]["inputs"]["epochs"] = "lying.ply", 1
    graph["1"]["inputs"] |= {"count": 6, "size": 48, "up": "+x"}
    for upright in (False, True):
        graph["7"]["inputs"]["upright"] = upright
        splat = exported(server, result := server.run(graph), tmp_path)
        expected = plant if upright else lying
        torch.testing.assert_close(splat.means[:, 1], expected.means[:, 1], atol=0.02, rtol=0)
        (shown,) = result["outputs"]["8"]["result"][2]
        turn = Rotation.from_quat([shown["quaternion"][axis] for axis in "xyzw"])
        in_viewer = turn.apply(splat.means.numpy() * [1, -1, -1])
        np.testing.assert_allclose(in_viewer[:, 1], -plant.means[:, 1], atol=0.02)
