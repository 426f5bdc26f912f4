"""Imports point down the list of layers in docs/internals.md."""

import ast

from tests.support import ROOT

LAYERS = [
    ["_checks", "_command", "_status", "_result", "_errors"],
    ["_kernel"],
    ["_loops"],
    ["_hub", "_pipes", "_terminal", "_stdio", "_feed", "_capture", "_streams", "_pidfd"],
    ["_turns", "_life", "_start", "_options", "_job", "_child", "_spawn"],
    ["_run", "_pipeline", "_many", "_supervise"],
    ["_cli", "_forkserver", "_dropin"],
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def imports():
    """Pairs of top-level modules of the package, the first of which imports the second."""
    for path in (ROOT / "aiochild").rglob("*.py"):
        parts = path.relative_to(ROOT / "aiochild").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and parts[0] in HEIGHT:
                for name in [node.module] if node.module else [each.name for each in node.names]:
                    if (imported := name.partition(".")[0]) in HEIGHT:
                        yield parts[0], imported


def test_every_module_has_a_layer():
    modules = {path.stem for path in (ROOT / "aiochild").glob("_[a-z]*")}
    assert modules == set(HEIGHT)


def test_no_import_points_up_and_front_ends_do_not_know_each_other():
    pairs = set(imports())
    assert {(a, b) for a, b in pairs if HEIGHT[a] < HEIGHT[b]} == set()
    assert {(a, b) for a, b in pairs if a != b and {a, b} <= set(LAYERS[-1])} == set()
    assert not [b for a, b in pairs if a == "_loops"]
