"""ComfyUI's real front end, in the system's Chromium."""

import shutil
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_WIDGET = "app.graph.getNodeById(id).widgets.find((widget) => widget.name == name)"

_SHOW = """async ([graph, id, size]) => {
  await app.loadApiJson(graph, "imported");
  await new Promise((resolve) => setTimeout(resolve, 100)); // it does not wait for its own tab
  const workflow = app.graph.serialize();
  for (const node of workflow.nodes) {
    Object.assign(node, node.id == id ? { pos: [200, 150], size } : { pos: [3000, 0] });
  }
  await app.loadGraphData(workflow, true, true, `graph ${Date.now()}`);
  await new Promise((resolve) => setTimeout(resolve, 200));
  Object.assign(app.canvas.ds, { scale: 0.9, offset: [0, 0] });
  app.graph.setDirtyCanvas(true, true);
}"""
expect.set_options(timeout=60_000)  # another test is at work on the other core


@contextmanager
def front_end(server, vue_nodes=False):
    """The page, with its console's errors in `errors`."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium or google-chrome on the PATH")
    server.post("/settings", {"Comfy.TutorialCompleted": True, "Comfy.VueNodes.Enabled": vue_nodes})
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(viewport={"width": 1800, "height": 1000})
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.goto(server.url)
        wait_until_loaded(page)
        page.errors = []
        page.on("console", lambda entry: entry.type == "error" and page.errors.append(entry.text))
        page.on("pageerror", lambda error: page.errors.append(error))
        yield page
        browser.close()


def wait_until_loaded(page):
    page.wait_for_function(
        "window.app?.graph && 'ExportPLY' in LiteGraph.registered_node_types", timeout=120_000
    )
    page.wait_for_selector("#splash-loader", state="detached", timeout=120_000)
    # ComfyUI's own first workflow complains of its missing models.
    page.wait_for_function("app.graph.nodes.length")
    page.wait_for_timeout(1500)


def show_graph(page, graph, node_id, size):
    """In a new tab, with only that node in view."""
    page.evaluate(_SHOW, [graph, node_id, size])
    page.wait_for_timeout(300)


def active_tab(page):
    name = page.evaluate("app.extensionManager.workflow.activeWorkflow.filename")
    return page.locator(".workflow-tab").filter(has_text=name)


def click_run(page, server):
    """Returns the function that waits for the job, and gives its history entry."""
    before = set(server.get("/history").json())
    page.get_by_test_id("queue-button").click()

    def finish():
        deadline = time.monotonic() + 400
        while not (new := set(server.get("/history").json()) - before):
            assert time.monotonic() < deadline, "the job did not end"
            page.wait_for_timeout(100)
        return server.wait(new.pop())

    return finish


def run_by_click(page, server):
    return click_run(page, server)()


def drop(page, target, path, above=0):
    """As the operating system does it, on the middle of `target` or so many pixels above it."""
    box, session = target.bounding_box(), page.context.new_cdp_session(page)
    y = box["y"] - above if above else box["y"] + box["height"] / 2
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "data": data, "x": box["x"] + box["width"] / 2, "y": y}
        session.send("Input.dispatchDragEvent", event)


def type_into(page, node_id, name, value):
    """Click a number widget, type, and press Enter."""
    if (vue := page.locator(f'[data-node-id="{node_id}"]')).count():
        vue.get_by_label(name, exact=True).click()
    else:
        place = f"""([id, name]) => {{
          const node = app.graph.getNodeById(id);
          return app.canvasPosToClientPos([node.pos[0] + 140, node.pos[1] + {_WIDGET}.y + 10]);
        }}"""
        page.mouse.click(*page.evaluate(place, [node_id, name]))
        expect(page.locator(".graphdialog input")).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.type(str(value))
    page.keyboard.press("Enter")
    page.wait_for_function(f"([id, name]) => {_WIDGET}.value == {value}", arg=[node_id, name])


def shown_pictures(page, node_id):
    """The addresses of the pictures on a node, once they are files and no live preview."""
    sources = """id => {
      const element = document.querySelector(`[data-node-id="${id}"]`);
      const images = element?.querySelectorAll("img") ?? app.graph.getNodeById(id).imgs ?? [];
      const urls = [...new Set([...images].map((image) => image.src))];
      return urls.length && urls.every((url) => url.includes("/view?")) && urls;
    }"""
    return page.wait_for_function(sources, arg=node_id).json_value()


def open_template(page, name):
    page.get_by_role("button", name="Templates").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("comfyui-mvedit").first.click()
    (card := dialog.get_by_test_id(f"template-workflow-{name}")).wait_for()
    page.wait_for_timeout(300)
    page.errors.clear()  # the list asks for ComfyUI's own templates, which are not installed
    card.click()
    dialog.wait_for(state="detached")
    page.wait_for_function(
        "name => app.extensionManager.workflow.activeWorkflow.filename.startsWith(name)", arg=name
    )


def set_widget(page, node_id, name, value):
    page.evaluate(f"([id, name, value]) => {{ {_WIDGET}.value = value }}", [node_id, name, value])


def widget_value(page, node_id, name):
    return page.evaluate(f"([id, name]) => {_WIDGET}.value", [node_id, name])
