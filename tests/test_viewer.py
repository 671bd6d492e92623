"""From a real capture or splat to the picture in ComfyUI's viewer, by clicks alone."""

import io
import json

import pytest
import torch
from browser import front_end, open_template, run_by_click, type_into
from PIL import Image
from playwright.sync_api import expect
from scenes import CPU, similarity, transformed

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.imaging.operations import box_blur, from_pil, resize
from mvedit_core.splats.files import read_splat, write_splat
from mvedit_core.splats.orbit import OrbitSettings, plan_orbit
from mvedit_core.splats.render.rasterisers import render

SIDE, BACKDROP = 96, 40 / 255


@pytest.fixture(scope="module", params=["canvas", "vue"])
def page(server, request):
    with front_end(server, vue_nodes=request.param == "vue") as page:
        yield page


def upload(page, label, path, summary):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=label).click()
    chooser.value.set_files(path)
    expect(page.locator(".mvedit:visible").filter(has_text=label)).to_contain_text(summary)


def likeness(a, b):
    """The correlation of detail, away from the viewer's buttons."""
    a, b = ((box_blur(x, 1) - box_blur(x, 8))[:, 12:-12, 14:-14].flatten() for x in (a, b))
    return float(torch.cosine_similarity(a, b, dim=0))


def assert_shows(page, splat, cameras, tmp_path):
    """The viewer's picture is that of one of the cameras. The mouse stays away from it."""
    canvases = render(splat, [camera.resized(2 * SIDE, 2 * SIDE) for camera in cameras], CPU)
    renders = [resize(c[:3] + BACKDROP * (1 - c[3]), SIDE, SIDE) for c in canvases]
    viewer, best = page.locator("[data-capture-wheel] > canvas"), 0
    for _ in range(20):
        page.wait_for_timeout(1000)
        # With no GPU, the browser takes many seconds to draw one frame of a large splat.
        shot = viewer.screenshot(path=tmp_path / "viewer.png", timeout=120_000)
        picture = Image.open(io.BytesIO(shot))
        image = from_pil(picture.convert("RGB"))
        side, (height, width) = min(picture.size), image.shape[1:]
        square = image[:, (height - side) // 2 :, (width - side) // 2 :][:, :side, :side]
        best = max(likeness(resize(square, SIDE, SIDE), each) for each in renders)
        if best > 0.8:
            break
    print(f"The viewer's likeness to the render is {best:.2f}")
    assert best > 0.8


def exported(server, result):
    (saved,) = result["outputs"]["7"]["3d"]
    return server.base / "output" / saved["subfolder"] / saved["filename"]


@pytest.mark.slow
def test_the_bear_is_uploaded_edited_and_seen_as_in_a_photo(server, page, data, host, tmp_path):
    open_template(page, "video_to_edited_splat")
    upload(page, "Upload a folder", data / "bear", "96 photos, with cameras.")
    for key, name, value in ((1, "size", 96), (2, "steps", 600), (6, "epochs", 2)):
        type_into(page, key, name, value)
    splat = read_splat(path := exported(server, run_by_click(page, server)))
    photos = load_views(read_capture(data / "bear"), host, SIDE)
    assert_shows(page, splat, photos.cameras, tmp_path)

    # It is the bear, in the capture's own coordinates, and it is green with moss.
    drawn, photo = next(render(splat, photos.cameras, CPU))[:3], photos[0].image()
    assert likeness(drawn, photo) > 0.6
    assert (drawn[1] - drawn[2]).mean() > (photo[1] - photo[2]).mean() + 0.05
    expect(page.get_by_text(f"output/mvedit/{path.name}")).to_be_visible()
    nodes = json.loads(path.with_name(f"{path.name}.json").read_text())["nodes"]
    assert not any("Last Time Model File" in each["properties"] for each in nodes)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "kind"), [("canvas", "splat"), ("vue", "spz")], indirect=["page"])
def test_the_plant_stands_upright_also_turned_over_in_an_spz(server, page, data, kind, tmp_path):
    plant, path = read_splat(data / "splats/plant.splat"), data / "splats/plant.splat"
    up = (0, -1, 0) if kind == "splat" else (0, 1, 0)
    if kind == "spz":
        plant = transformed(plant, similarity([180, 0, 0], 1, [0, 0, 0]))
        write_splat(plant, path := tmp_path / "turned over.spz")
    open_template(page, "splat_only")
    upload(page, "Upload a splat", path, "113,648 Gaussians")
    for key, name, value in (
        (1, "size", 64),
        (1, "count", 12),
        (6, "epochs", 1),
        (11, "frames", 2),
    ):
        type_into(page, key, name, value)
    splat = read_splat(exported(server, run_by_click(page, server)))
    expect(page.get_by_text(f"Up is {'-' if kind == 'splat' else '+'}y")).to_be_visible()
    torch.testing.assert_close(splat.means, plant.means, atol=1e-3, rtol=0)
    assert_shows(
        page, splat, plan_orbit(plant, SIDE, OrbitSettings(count=12, up=up), CPU).cameras, tmp_path
    )
