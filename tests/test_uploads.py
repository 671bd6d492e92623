"""The loaders' panels, by real clicks and drops, in both node renderers."""

import shutil
import time

import pytest
import requests
from browser import (
    active_tab,
    click_run,
    drop,
    front_end,
    run_by_click,
    show_graph,
    wait_until_loaded,
)
from comfy_server import node
from playwright.sync_api import expect

from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.imaging.files import save_picture
from mvedit_core.runtime.progress import Progress

MARKUP = "<img src=x onerror=alert(1)>&amp;'"
UPLOADS = "**/upload/image"


@pytest.fixture(scope="module", params=["canvas", "vue"])
def page(server, request):
    with front_end(server, vue_nodes=request.param == "vue") as page:
        yield page


@pytest.fixture(scope="module")
def scans(garden, tmp_path_factory):
    """Captures of 3, 4 and 5 photos, which the panel and a run both count."""
    folder = tmp_path_factory.mktemp("scans")
    for count in (3, 4, 5):
        write_transforms(garden.subset(list(range(count))), folder / str(count), Progress())
    return folder


@pytest.fixture
def panel(page, pair):
    graph = {"1": node("LoadMultiView", capture="pair", size=64)}
    show_graph(page, graph | {"2": node("End", anything=["1", 0])}, 1, [420, 480])
    expect(found := page.locator(".mvedit:visible")).to_contain_text("2 photos")
    yield found
    page.unroute(UPLOADS)


def hold_uploads(page):
    """A slow network: the first four requests wait in the list until they are released."""
    held = []
    page.route(UPLOADS, lambda route: route.continue_() if len(held) >= 4 else held.append(route))
    return held


def release(page, held):
    for route in list(held):
        route.continue_()
    page.unroute(UPLOADS)


def views_loaded(result):
    return int(result["outputs"]["1"]["text"][0].split()[0])


def offered(server):
    inputs = server.get("/object_info/LoadMultiView").json()["LoadMultiView"]["input"]
    return set(inputs["required"]["capture"][1]["options"])


def choose(page, label, files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=label).click()
    chooser.value.set_files(files)


def test_each_button_opens_a_chooser_and_the_run_takes_what_was_chosen(server, page, panel, scans):
    choose(page, "Upload a folder", scans / "3")
    expect(panel).to_contain_text("3 photos, with cameras.")
    assert views_loaded(run_by_click(page, server)) == 3
    choose(page, "A zip, video or photos", sorted((scans / "4/images").iterdir()))
    expect(panel).to_contain_text("4 photos, with no cameras yet.")


def test_a_dropped_folder_or_zip_is_uploaded_and_shown(page, panel, captures, garden, tmp_path):
    shutil.copytree(captures / "garden", folder := tmp_path / "my scan é")
    save_picture(garden[0].image(), folder / f"images/{MARKUP}.png")
    shutil.make_archive(tmp_path / "zipped", "zip", folder / "images")
    page.errors.clear()
    drop(page, panel, folder)
    expect(panel).to_contain_text("16 photos, with cameras.")
    expect(panel).to_contain_text(f"Skipped {MARKUP}.png: it has no camera.")
    expect(panel.locator("img")).to_have_count(16)
    expect(panel.locator("canvas")).to_be_visible()
    drop(page, panel, tmp_path / "zipped.zip")
    expect(panel).to_contain_text("17 photos, with no cameras yet.")
    assert not page.errors


def test_load_splat_takes_a_click_and_a_drop(server, page, captures, garden_splat, data, scans):
    graph = {"1": node("MVEditLoadSplat", file=""), "2": node("End", anything=["1", 0])}
    show_graph(page, graph, 1, [420, 260])
    panel = page.locator(".mvedit:visible")
    choose(page, "Upload a splat", captures / "garden.ply")
    expect(panel).to_contain_text(f"{len(garden_splat):,} Gaussians, SH degree 0.")
    drop(page, panel, data / "splats/plushdog.ply", above=60)  # on the node, beside the panel
    expect(panel).to_contain_text("15,105 Gaussians, SH degree 3.")
    drop(page, panel, scans / "3/sparse_pc.ply")
    expect(panel).to_contain_text("Nothing was changed. sparse_pc.ply is only a point cloud")
    expect(page.get_by_text("Unable to find workflow")).to_have_count(0)
    assert run_by_click(page, server)["outputs"]["1"]["text"][0].startswith("15,105")


def test_a_drop_after_an_undo_is_what_runs(server, page, panel, scans):
    before = page.evaluate("window.before = app.graph.getNodeById(1), before.pos[0]")
    box = panel.bounding_box()
    x, y = page.evaluate("app.canvasPosToClientPos([before.pos[0] + 300, before.pos[1] - 15])")
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 90, y + 40, steps=4)
    page.mouse.up()
    page.wait_for_function(f"app.graph.getNodeById(1).pos[0] > {before + 50}")
    page.keyboard.press("Control+z")
    page.wait_for_function(f"app.graph.getNodeById(1).pos[0] == {before}")
    expect(panel).to_contain_text("2 photos")
    assert page.evaluate("app.graph.getNodeById(1) !== before"), box
    drop(page, panel, scans / "4")
    expect(panel).to_contain_text("4 photos")
    assert views_loaded(run_by_click(page, server)) == 4


def test_a_reload_just_after_a_drop_keeps_it(server, page, panel, scans):
    drop(page, panel, scans / "5")
    expect(panel).to_contain_text("5 photos")
    page.reload()
    wait_until_loaded(page)
    expect(panel).to_contain_text("5 photos")
    assert views_loaded(run_by_click(page, server)) == 5


def test_run_waits_for_an_upload(server, page, panel, scans):
    held = hold_uploads(page)
    drop(page, panel, scans / "3")
    expect(panel).to_contain_text("Uploading")
    finish = click_run(page, server)
    page.wait_for_timeout(700)
    release(page, held)
    assert views_loaded(finish()) == 3


def test_of_two_uploads_the_later_wins(server, page, panel, scans):
    slow = hold_uploads(page)
    drop(page, panel, scans / "5")
    while len(slow) < 4:
        page.wait_for_timeout(50)
    drop(page, panel, scans / "3")
    expect(panel).to_contain_text("3 photos")
    release(page, slow)
    page.wait_for_timeout(1500)
    expect(panel).to_contain_text("3 photos")
    assert views_loaded(run_by_click(page, server)) == 3


def test_an_upload_goes_to_its_own_tab(server, page, panel, scans):
    held, tab = hold_uploads(page), active_tab(page)
    drop(page, panel, scans / "4")
    expect(panel).to_contain_text("Uploading")
    # ComfyUI starts an import before it leaves the open tab, and can save it into that tab.
    page.evaluate("app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
    expect(panel).to_have_count(0)
    show_graph(page, {"1": node("LoadMultiView", capture="garden", size=64)}, 1, [420, 480])
    with page.expect_response("**/mvedit/uploads/*"):
        release(page, held)
    expect(panel).to_contain_text("16 photos")
    tab.click()
    expect(panel).to_contain_text("4 photos")
    assert views_loaded(run_by_click(page, server)) == 4


def test_an_interrupted_upload_is_never_offered(server, page, panel, captures):
    before, sent = offered(server), []
    page.route(UPLOADS, lambda r: r.abort() if len(sent) > 9 else sent.append(r.continue_()))
    drop(page, panel, captures / "garden")
    expect(panel).to_contain_text("could not be uploaded")
    expect(panel).to_contain_text("2 photos")
    assert offered(server) == before
    deadline = time.monotonic() + 10
    while any((server.base / "input/mvedit/.uploads").iterdir()):
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def test_a_wrong_file_leaves_the_good_capture(server, page, panel, captures, scans, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    before = offered(server)
    for path, message in (
        (tmp_path / "notes.txt", "notes.txt is not a capture"),
        (tmp_path / "cut.zip", "cut.zip is damaged"),
        (captures / "garden.ply", "garden.ply is a splat. Drop it on the Load Splat node."),
        (scans / "3/images/garden_000.png", "One photo is not a capture"),
    ):
        drop(page, panel, path)
        expect(panel).to_contain_text(f"Nothing was changed. {message}")
        expect(panel).to_contain_text("2 photos")
    assert offered(server) == before
    assert views_loaded(run_by_click(page, server)) == 2


def test_the_routes_keep_to_their_folders_and_take_only_whole_uploads(server):
    for kind in ("capture", "splat"):
        assert "was not found" in server.get(f"/mvedit/{kind}", name="../user").json()["error"]

    def finish(entry, sizes):
        form = {"subfolder": f"mvedit/.uploads/{'a' * 32}"}
        requests.post(f"{server.url}/upload/image", form, files={"image": ("a.txt", b"abc")})
        body = {"kind": "any", "entry": entry, "sizes": sizes}
        return server.post(f"/mvedit/uploads/{'a' * 32}", body).json()

    assert "did not arrive whole" in finish("a.txt", {"a.txt": 3, "b.txt": 1})["error"]
    assert "not among the uploaded files" in finish("../..", {"a.txt": 3})["error"]
    first, again = (finish("a.txt", {"a.txt": 3})["name"] for _ in range(2))
    assert first == again
    (server.base / "input" / first).write_text("changed by its owner")
    assert (server.base / "input" / finish("a.txt", {"a.txt": 3})["name"]).read_text() == "abc"
    assert (server.base / "input" / first).read_text() == "changed by its owner"
