"""What the nodes show, and what a second Run does, in both node renderers."""

import json

import pytest
from browser import (
    active_tab,
    click_run,
    front_end,
    open_template,
    run_by_click,
    set_widget,
    show_graph,
    shown_pictures,
)
from comfy_server import node
from graphs import copy_graph, edit_graph
from playwright.sync_api import expect


@pytest.fixture(scope="module", params=["canvas", "vue"])
def page(server, request):
    with front_end(server, vue_nodes=request.param == "vue") as page:
        yield page


def text_on(page):
    """Of the one node that is in view. Nodes 2.0 keeps the others in the page too."""
    key = page.evaluate("app.graph.nodes.find((node) => node.pos[0] < 1000).id")
    is_vue = page.locator("[data-node-id]").count()
    return page.locator(
        f'[data-node-id="{key}"] .mvedit-text' if is_vue else ".mvedit-text:visible"
    )


def test_a_long_node_names_its_stage_and_then_shows_its_result(server, page, pair):
    graph = {
        "1": node("LoadMultiView", capture="pair", size=64),
        "2": node("MVEditTrainSplat", views=["1", 0], steps=100_000),
        "3": node("End", anything=["2", 0]),
    }
    server.run(graph | {"2": node("MVEditTrainSplat", views=["1", 0], steps=2)})  # it compiles
    show_graph(page, graph, 2, [400, 400])
    finish = click_run(page, server)
    expect(text_on(page)).to_contain_text("Training the splat: ")
    expect(text_on(page)).to_contain_text(" of 100,000")
    page.get_by_role("button", name="Cancel current run").click()
    finish()
    expect(text_on(page)).to_have_text("")


def test_scores_and_the_next_view_to_paint_are_shown_also_after_a_change_of_tab(server, page):
    graph = {key: entry for key, entry in edit_graph(size=64).items() if key in "1234"}
    graph["6"] = node("MVEditPickViews", views=["1", 0], names="1")
    graph["5"] = node("MVEditFollowAnchors", views=["1", 0], matches=["3", 0], anchors=["6", 0])
    settings = {"held_out": False, "features": False, "source_caption": "", "target_caption": ""}
    graph["7"] = node("MVEditEvaluate", views=["5", 0], matches=["3", 0], steps=0, **settings)
    show_graph(page, graph, 5, [400, 400])
    run_by_click(page, server)
    expect(text_on(page)).to_contain_text("of the views. Paint garden_")
    tab = active_tab(page)
    page.locator(".workflow-tab").first.click()
    expect(page.get_by_text("Paint garden_")).to_have_count(0)
    tab.click()
    expect(text_on(page)).to_contain_text("of the views. Paint garden_")
    show_graph(page, graph, 7, [400, 400])
    run_by_click(page, server)  # from the cache
    expect(text_on(page)).to_contain_text("Warp PSNR, dB: ")


def test_a_run_shows_load_splats_counts(server, page, garden_splat):
    show_graph(page, copy_graph("garden.ply", "counted"), 2, [400, 300])
    run_by_click(page, server)
    expect(page.get_by_text(f"{len(garden_splat):,} Gaussians, SH degree")).to_be_visible()


def test_a_run_shows_the_exports_path(server, page):
    show_graph(page, copy_graph("garden.ply", "shown"), 7, [400, 300])
    (file,) = run_by_click(page, server)["outputs"]["7"]["3d"]
    expect(page.get_by_text(f"output/{file['filename']}")).to_be_visible()


@pytest.mark.parametrize("kind", ["tries", "selection"])
def test_a_nodes_pictures_are_not_hidden_by_its_last_preview(server, page, pair, kind):
    graph = edit_graph("pair", steps=2, tries=3)
    if kind == "selection":
        hints = {"view": "", "points": "42%,40%", "negative": "", "box": "", "refine": False}
        graph["5"] = node("MVEditCarrySelection", views=["1", 0], matches=["3", 0], **hints)
    show_graph(page, graph, 5, [420, 900])
    server.post("/free", {"free_memory": True})
    run_by_click(page, server)
    assert len(shown_pictures(page, 5)) == (3 if kind == "tries" else 2)


def test_advice_is_shown_in_full_before_any_work_and_goes_with_the_next_run(server, page, pair):
    show_graph(page, edit_graph("pair", steps=2, prompt="add a <b>dragon</b>"), 5, [420, 760])
    before = set(server.get("/history").json())
    click_run(page, server)
    advice = page.locator(".mvedit-advice")
    expect(advice).to_contain_text('does not know "add a <b>dragon</b>". It knows "make it snowy"')
    expect(advice).to_be_in_viewport(ratio=1)
    expect(text_on(page)).to_contain_text("The practice editor does not know")
    assert set(server.get("/history").json()) == before

    set_widget(page, 5, "prompt", "make it snowy")
    page.evaluate(
        "(node = app.graph.getNodeById(5)).disconnectInput(node.findInputSlot('matches'))"
    )
    run_by_click(page, server)
    expect(advice.filter(has_text="guidance needs matches")).to_be_visible()
    expect(advice).to_have_count(1)
    expect(advice).not_to_contain_text("Traceback")


def test_a_new_samplers_seed_stays_after_a_run(page):
    for kind in ("GuidedIP2PSampler", "MVEditSampler", "TurboSeedOptimize"):
        seed = "LiteGraph.createNode(kind).widgets.find((widget) => widget.name == 'seed')"
        assert page.evaluate(f"kind => {seed}.linkedWidgets[0].value", kind) == "fixed"


def test_a_deleted_export_is_saved_again(server, page):
    def saved():
        (file,) = run_by_click(page, server)["outputs"]["7"]["3d"]
        return server.base / "output" / file["filename"]

    show_graph(page, copy_graph("garden.ply", "again"), 7, [400, 200])
    first = saved()
    assert saved() == first
    first.unlink()
    expect(text_on(page)).to_contain_text(f"output/{(second := saved()).name}")
    assert second.exists()


@pytest.mark.parametrize("prefix", ["", " ", ".", "mine/", ".secret"])
def test_no_prefix_gives_a_hidden_file(server, prefix):
    (file,) = server.run(copy_graph("garden.ply", prefix))["outputs"]["7"]["3d"]
    assert file["filename"].startswith("secret_" if "secret" in prefix else "splat_")
    assert file["subfolder"] == ("mine" if "mine" in prefix else "")


def test_the_saved_workflow_names_the_painting_that_was_used(server, page):
    if not page.evaluate("LiteGraph.vueNodesMode"):
        pytest.skip("ComfyUI's Painter works only in Nodes 2.0")
    open_template(page, "paint_one_view")
    for key, name, value in ((1, "count", 6), (1, "size", 64), (2, "steps", 60)):
        set_widget(page, key, name, value)
    run_by_click(page, server)
    box = page.locator('[data-node-id="32"] canvas').bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 20, y + 10, steps=4)
    page.mouse.up()
    result = run_by_click(page, server)
    workflow = json.loads(server.download(result["outputs"]["7"]["files"][0]))
    nodes = {each["type"]: each for each in workflow["nodes"]}
    assert nodes["Painter"]["widgets_values"][0] == result["prompt"][2]["32"]["inputs"]["mask"]
    assert "Last Time Model File" not in nodes["PreviewGaussianSplat"]["properties"]


def test_the_doctor_shows_a_report_that_can_be_copied(server, page):
    show_graph(page, {"1": node("MVEditDoctor")}, 1, [640, 520])
    page.context.grant_permissions(["clipboard-read"])
    run_by_click(page, server)
    expect(text_on(page)).to_contain_text("No problems found.")
    page.get_by_role("button", name="Copy the report").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert "in ComfyUI 0." in copied
    assert "Self-test: passed" in copied
