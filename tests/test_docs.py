"""The manual names only nodes that exist, and its links lead somewhere.

In the manual and the templates' notes, bold is kept for a node's name and for the UI_LABELS.
"""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

PACK = Path(__file__).parents[1]
HELP_PAGES = sorted(PACK.glob("web/docs/*.md"))
PAGES = [PACK / "README.md", PACK / "CHANGELOG.md", *sorted(PACK.glob("docs/*.md")), *HELP_PAGES]
OUR_LABELS = {
    "A zip, video or photos",
    "Before",
    "Copy the report",
    "Error heat map",
    "In edit order",
    "Re-roll this view",
    "Upload a splat",
    "View",
}
UI_LABELS = OUR_LABELS | {"Install via Git URL", "Nodes 2.0", "Run", "Templates", "practice editor"}


def prose(path):
    return re.sub(r"^ *```.*?^ *```", "", path.read_text("utf-8"), flags=re.M | re.S)


def texts():
    """Each page, and each note in a template, with where it is."""
    for path in PAGES:
        yield path.relative_to(PACK).as_posix(), prose(path)
    for path in sorted(PACK.glob("example_workflows/*.json")):
        for node in json.loads(path.read_bytes())["nodes"]:
            if node["type"] == "MarkdownNote":
                yield path.name, node["widgets_values"][0]


def names_in(text):
    """What is bold, and the names that end in brackets, which are known even in plain text."""
    text = " ".join(text.split())
    bold = re.findall(r"\*\*(.+?)\*\*", re.sub(r"`[^`]*`", "", text))
    return {*bold, *re.findall(r"(?:Match Views|Edit Views|Export Splat) \([^)]*\)", text)}


def anchors_of(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(path):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose(path)):
        file, _, anchor = unquote(link).partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


@pytest.fixture(scope="module")
def nodes(server):
    return server.get("/object_info").json()


@pytest.fixture(scope="module")
def our_names(nodes):
    """Display names by node id."""
    ours = (info for info in nodes.values() if info["category"].startswith("3d/MVEdit"))
    return {info["name"]: info["display_name"] for info in ours}


def test_every_node_that_is_named_exists(nodes):
    known = UI_LABELS | {info["display_name"] or key for key, info in nodes.items()}
    assert not [(where, name) for where, text in texts() for name in names_in(text) - known]


def test_our_buttons_have_the_labels_that_the_manual_gives():
    scripts = "".join(path.read_text("utf-8") for path in PACK.glob("web/lib/*.mjs"))
    assert not [label for label in OUR_LABELS if f'"{label}"' not in scripts]


def test_each_node_has_one_help_page_under_its_display_name(our_names):
    titles = {path.stem: prose(path).splitlines()[0] for path in HELP_PAGES}
    assert titles == {key: f"# {name}" for key, name in our_names.items()}


def test_each_help_page_says_what_feeds_the_node_and_what_comes_next():
    pattern = re.compile(r"^- Before it: \S.*^- After it: \S", re.M | re.S)
    assert not [path.name for path in HELP_PAGES if not pattern.search(prose(path))]


def test_the_table_of_nodes_has_each_name_with_its_id_and_help_page(our_names):
    row = r"^\| \[\*\*(.+)\*\*\]\(\.\./web/docs/(\w+)\.md\) \| `\2` \|"
    listed = re.findall(row, prose(PACK / "docs/comfyui.md"), re.M)
    assert {key: name for name, key in listed} == our_names


def test_the_manual_says_that_managers_git_install_must_be_turned_on():
    text = (PACK / "docs/install.md").read_text("utf-8")
    assert "allow_git_url_install = true" in text


def test_every_relative_link_and_anchor_resolves():
    assert not [(path.name, link) for path in PAGES for link in broken_links(path)]


def test_the_checks_see_a_wrong_name_and_a_broken_link(tmp_path):
    text = "Use **Load\nSplats**, or Match Views (Splat Depth), and not `a ** b ** c`."
    assert names_in(text) == {"Load Splats", "Match Views (Splat Depth)"}
    page = tmp_path / "page.md"
    page.write_text("## Try, and `re-roll`\n[a](#try-and-re-roll) [b](page.md#gone) ![c](gone.jpg)")
    assert broken_links(page) == ["page.md#gone", "gone.jpg"]
