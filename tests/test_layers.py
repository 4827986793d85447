"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import demur

SOURCE = Path(demur.__file__).parent
LAYERS = [
    {"_maths", "_core.extras"},
    {"_estimators", "metrics", "faults", "_demo"},
    {"_files", "_report"},
    {"torch", "_batch.cluster"},
    {"_cli", "__init__", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
OWNERS = {
    "torch": "torch",
    "transformers": "torch",
    "PIL": "torch",
    "distributed": "_batch.cluster",
}
OWNERS |= {"pyarrow": "_files", "typer": "_cli", "rich": "_cli"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", sorted(RANK))
def test_part_imports_only_what_lies_below_it(part):
    for path in list((SOURCE / part).rglob("*.py")) or [SOURCE / f"{part}.py"]:
        for package, *inner in imports_of(path):
            assert OWNERS.get(package, part) == part, path
            if package == "demur":
                assert RANK.get(inner[0], RANK["_cli"]) <= RANK[part], path
