"""The view inspector, in a real browser and in both node renderers."""

import pytest
import torch
from browser import front_end, show_graph, widget_value
from comfy_server import node
from graphs import edit_graph
from playwright.sync_api import expect

from mvedit_core.garden.scene import exact_match

LOADED = "([image, file]) => image.naturalWidth == 128 && image.src.includes(file)"


@pytest.fixture(scope="module", params=["canvas", "vue"])
def page(server, request):
    with front_end(server, vue_nodes=request.param == "vue") as page:
        yield page
        assert not page.errors


def test_the_inspector_scrubs_wipes_points_and_picks(server, page, garden, tmp_path):
    graph = {key: entry for key, entry in edit_graph(steps=3).items() if key not in {"9", "10"}}
    graph["20"] = node("MVEditInspect", views=["5", 0], matches=["3", 0], reroll="")
    show_graph(page, graph, 20, [700, 760])
    page.get_by_test_id("queue-button").click()
    panel = page.locator(".mvedit:has(.mvedit-stage)")
    expect(panel).to_contain_text("1 of 16", timeout=120_000)
    panel.get_by_label("View", exact=True).fill("4")
    expect(panel).to_contain_text("5 of 16 · garden_004.png")
    panel.get_by_label("Before", exact=True).fill("40")
    panel.get_by_label("Error heat map").check()
    for kind in ("after", "before", "heat"):
        image = panel.locator(f".mvedit-{kind}").element_handle()
        page.wait_for_function(LOADED, arg=[image, f"4-{kind}"])
    expect(panel.locator(".mvedit-before")).to_have_css("clip-path", "inset(0px 60% 0px 0px)")

    neighbour = panel.locator(".mvedit-neighbours > div").first
    page.wait_for_timeout(500)  # the neighbours come once the scrubbing has stopped
    (other,) = garden.numbers_of(neighbour.get_attribute("title"))
    frame = panel.locator(".mvedit-frame").bounding_box()
    scale = min(frame["width"] / 128, frame["height"] / 96)
    page.mouse.move(
        frame["x"] + frame["width"] / 2 - 29.5 * scale,
        frame["y"] + frame["height"] / 2 + 32.5 * scale,
        steps=3,
    )
    mark = neighbour.locator(".mvedit-point")
    expect(mark).to_be_visible()
    shown = torch.tensor(mark.evaluate("e => [e.style.left, e.style.top].map(parseFloat)"))
    truth = 50 + 50 * exact_match(garden[4].camera, garden[other].camera).warp_ab[80, 34]
    assert (shown - truth).abs().max() < 2.5  # percent
    page.screenshot(path=tmp_path / "inspector.png")

    for place in ("4", "9"):
        panel.get_by_label("View", exact=True).fill(place)
        panel.get_by_label("Re-roll this view").check()
    assert widget_value(page, 20, "reroll") == "garden_004.png, garden_009.png"
    panel.get_by_label("In edit order").check()
    panel.get_by_label("View", exact=True).fill("0")
    expect(panel).to_contain_text("edit number 1, key view")
