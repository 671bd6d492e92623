"""ComfyUI's real front end, in the system's Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_WIDGET = "app.graph.getNodeById(id).widgets.find((widget) => widget.name == name)"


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
        page.wait_for_function(
            "window.app?.graph && 'ExportPLY' in LiteGraph.registered_node_types", timeout=120_000
        )
        page.wait_for_selector("#splash-loader", state="detached", timeout=120_000)
        # ComfyUI's own first workflow complains of its missing models.
        page.wait_for_function("app.graph.nodes.length")
        page.wait_for_timeout(1500)
        page.errors = []
        page.on("console", lambda entry: entry.type == "error" and page.errors.append(entry.text))
        page.on("pageerror", lambda error: page.errors.append(error))
        yield page
        browser.close()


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
