"""The shape of the source."""

import ast
from graphlib import TopologicalSorter

from comfy_server import PACK

SOURCES = [*PACK.glob("mvedit_core/**/*.py"), *PACK.glob("nodes/**/*.py")]


def imports_of(path):
    """Wherever they stand: at the top, in a function, or for the type checker alone."""
    for statement in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(statement, ast.ImportFrom) and statement.level:
            place = path.parents[statement.level - 1].joinpath(*(statement.module or "").split("."))
            for name in statement.names:
                options = (place / f"{name.name}.py", place / name.name / "__init__.py")
                options += (place.with_suffix(".py"), place / "__init__.py")
                yield next(option for option in options if option.exists())


def test_there_is_no_import_cycle():
    graph = {path: set(imports_of(path)) for path in SOURCES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_no_folder_is_crowded():
    assert len(list(PACK.glob("mvedit_core/*.py"))) <= 5
    for folder in {path.parent for path in SOURCES}:
        assert len(list(folder.glob("*.py"))) <= 16, folder
