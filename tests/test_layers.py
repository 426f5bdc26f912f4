"""The real import graph, imports inside functions too, against the layers of docs/internals.md."""

import ast
import graphlib

from tests.support import ROOT

PACKAGE = ROOT / "aiochild"
FRONT_ENDS = {"_cli", "_dropin", "_forkserver", "_session"}
LAYERS = [
    {"_model"},
    {"_kernel"},
    {"_loops"},
    {"_io", "_network"},
    {"_engine"},
    {"_api"},
    FRONT_ENDS,
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
MODULES = {
    path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.glob("_*/**/*.py")
}


def imported_by(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            places = [tuple(each.name.split(".")) for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ("aiochild", *module)[: -node.level] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            places = [(*base, each.name) for each in node.names]
        else:
            continue
        yield from (nearest_module(place[1:]) for place in places if place[0] == "aiochild")


def nearest_module(place):
    """The last parts of `place` may be names within a module. () is the package itself."""
    while place and place not in MODULES:
        if (*place, "__init__") in MODULES:
            return (*place, "__init__")
        place = place[:-1]
    return place


GRAPH = {module: set(imported_by(module)) - {module} for module in MODULES}
ARROWS = {(module, other) for module, others in GRAPH.items() for other in others}


def test_nothing_lies_loose():
    found = {path.name for path in PACKAGE.iterdir()} - {"__pycache__"}
    assert found == {"__init__.py", "__main__.py", "py.typed", "testing.py", *HEIGHT}


def test_no_import_points_up_and_front_ends_do_not_know_each_other():
    assert (("_api", "run"), ("_engine", "execution")) in ARROWS
    assert [(a, b) for a, b in ARROWS if not b or HEIGHT[a[0]] < HEIGHT[b[0]]] == []
    assert [(a, b) for a, b in ARROWS if a[0] != b[0] and {a[0], b[0]} <= FRONT_ENDS] == []


def test_there_are_no_circles():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(MODULES)


def test_only_the_kernel_layer_touches_the_c_core():
    users = {a[0] for a, b in ARROWS if b[:2] == ("_kernel", "native")}
    assert users == {"_kernel"}


def test_the_two_sides_of_the_fork_server_share_only_their_protocol():
    sides = {(a[1], b[1]) for a, b in ARROWS if a[0] == b[0] == "_forkserver" and a[1] != b[1]}
    assert sides == {("caller", "protocol"), ("server", "protocol")}


def test_streams_and_loops_know_nothing_of_processes():
    of_processes = {"process", "local", "remote", "keeper", "containment", "reaping", "launch"}
    of_processes |= {"forked", "serving"}
    assert [(a, b) for a, b in ARROWS if a[0] in ("_io", "_loops") and b[1] in of_processes] == []
