"""Imports point one way, also inside a folder, and the two jobs never import each other."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import demur

SOURCE = Path(demur.__file__).parent
CORE = {"_core"}
DATA = CORE | {"_data"}
GATE = DATA | {"_gate", "metrics"}
STREAM = GATE | {"_review", "_store", "_stream"}
JOBS = STREAM | {"_views", "_reference", "faults", "__version__"}
MAY_IMPORT = {
    "_core": set(),
    "_demo": CORE,
    "_store": CORE,
    "metrics": CORE,
    "_data": CORE,
    "faults": DATA,
    "_files": DATA,
    "_gate": DATA,
    "_views": GATE,
    "_reference": GATE,
    "_review": GATE,
    "_stream": STREAM,
    "_reports": JOBS,
    "torch": JOBS | {"_files", "_reports"},
    "_inbox": STREAM,
    "_service": JOBS | {"_files", "_inbox", "_reports"},
}
OWNERS = {
    "PIL": {"_data", "_demo", "torch"},
    "distributed": {"_cli"},
    "fastapi": {"_service"},
    "lightgbm": {"_views"},
    "narwhals": {"_core"},
    "pyarrow": {"_files"},
    "rich": {"_cli"},
    "safetensors": {"_store", "torch", "_data"},
    "sqlite3": {"_stream"},
    "torch": {"torch", "_data"},
    "transformers": {"torch", "_data"},
    "typer": {"_cli"},
}


def imports_in(code):
    """Yield each imported name in full, also those that only annotations or one function use."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def source_of(part=""):
    paths = list((SOURCE / part).rglob("*.py")) or [SOURCE / f"{part}.py"]
    names = (".".join(path.relative_to(SOURCE.parent).with_suffix("").parts) for path in paths)
    return {
        name.removesuffix(".__init__"): path.read_text("utf-8")
        for name, path in zip(names, paths, strict=True)
    }


def check_no_circle(modules):
    graph = {
        name: {used if used in modules else used.rpartition(".")[0] for used in imports_in(code)}
        for name, code in modules.items()
        if name != "demur"  # the front door, which loads names on first use
    }
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_part_imports_only_what_lies_below_it(part):
    for module, code in source_of(part).items():
        for package, *inner in (name.split(".") for name in imports_in(code)):
            assert part in OWNERS.get(package, {part}), module
            if package == "demur":
                assert inner[0] in MAY_IMPORT[part] | {part}, module


def test_every_part_has_its_place():
    parts = {
        path.stem for path in SOURCE.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))
    }
    assert parts - {"__init__", "__main__", "_cli"} == set(MAY_IMPORT)


def test_no_imports_go_in_a_circle():
    modules = source_of()
    check_no_circle(modules)
    modules["demur._gate.spec"] += "\nif TYPE_CHECKING: from demur._gate.judge import Judge"
    with pytest.raises(CycleError):
        check_no_circle(modules)


def test_only_the_ledger_holds_sql():
    with_sql = {
        name for name, code in source_of().items() if "SELECT " in code or "INSERT " in code
    }
    beside_the_state = {"demur._inbox.leases"}
    assert with_sql - beside_the_state <= {
        f"demur._stream.{name}"
        for name in ("ledger", "vote_table", "device_table", "old_tables", "database")
    }
    assert "demur._stream.ledger" in with_sql


def reaching_in(code):
    """Return the uses of what a stream holds inside, which only `_stream` may touch."""
    inside = {"state", "ledger", "_ledger", "_fleet", "_transactions", "_held"}
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Attribute)
        and node.attr in inside
        and ast.unparse(node.value).lower().endswith(("stream", "monitor"))
    ]


@pytest.mark.parametrize("part", ["_cli", "_service", "_inbox", "_reports"])
def test_doors_use_what_a_stream_offers_and_do_not_reach_into_it(part):
    assert reaching_in("self.stream.state.deployment.predictor") == ["self.stream.state"]
    for module, code in source_of(part).items():
        assert not reaching_in(code), module
        if part in ("_service", "_inbox"):
            assert "demur._stream.monitor.Monitor" not in imports_in(code), module


def test_a_monitor_has_only_the_members_that_the_manual_shows():
    methods = {"assess", "update", "swap", "status", "decisions", "waiting", "prune", "close"}
    public = {name for name in vars(demur.Monitor) if not name.startswith("_")}
    assert public == methods | {"model", "quarantined_", "events_"}
