"""Imports point one way, and the two jobs never import each other."""

import ast
from pathlib import Path

import pytest

import demur

SOURCE = Path(demur.__file__).parent
CORE = {"_core"}
INPUTS = CORE | {"_tables", "_inputs"}
SHARED = INPUTS | {"_gate", "_evidence", "metrics"}
JOBS = SHARED | {"_views", "_reference"}
FILES = JOBS | {"_store", "_stream", "faults", "__version__"}
MAY_IMPORT = {
    "_core": set(),
    "_demo": CORE,
    "_tables": CORE,
    "_inputs": INPUTS,
    "_gate": INPUTS,
    "_evidence": CORE,
    "metrics": CORE,
    "faults": CORE | {"_views"},
    "_views": SHARED | {"faults"},
    "_reference": SHARED,
    "_store": CORE,
    "_stream": INPUTS | {"_gate", "_store"},
    "_report": FILES,
    "_workflows": FILES | {"_report"},
    "torch": FILES,
    "_service": FILES | {"_workflows"},
}
OWNERS = {
    "torch": "torch",
    "transformers": ("torch", "_inputs"),
    "PIL": "torch",
    "distributed": "_workflows",
}
OWNERS |= {"pyarrow": "_tables", "typer": "_cli", "rich": "_cli", "fastapi": "_service"}
OWNERS |= {"narwhals": "_core", "lightgbm": "_views", "safetensors": ("_store", "torch")}


def imports_of(part):
    for path in list((SOURCE / part).rglob("*.py")) or [SOURCE / f"{part}.py"]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, *alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, *node.module.split("."), alias.name) for alias in node.names)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_part_imports_only_what_lies_below_it(part):
    for path, package, *inner in imports_of(part):
        assert part in OWNERS.get(package, part), path
        if package == "demur":
            assert inner[0] in MAY_IMPORT[part] | {part}, path


def test_every_part_has_its_place():
    parts = {path.stem for path in SOURCE.iterdir() if path.suffix in ("", ".py")}
    assert parts - {"__pycache__", "__init__", "__main__", "_cli"} == set(MAY_IMPORT)
