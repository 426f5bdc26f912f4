"""What each layer of docs/internals.md may know, by its imports and the objects that it uses."""

import ast
import graphlib
from functools import cache

import pytest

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


TREES = {module: ast.parse(path.read_text()) for module, path in MODULES.items()}


def nodes_that_run(node):
    """All but those under `if TYPE_CHECKING`, where a module may name any other of its layer."""
    if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from nodes_that_run(child)


def imported_by(module, walk=ast.walk):
    for node in walk(TREES[module]):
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
    graph = {module: set(imported_by(module, nodes_that_run)) - {module} for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_only_the_kernel_layer_touches_the_c_core():
    users = {a[0] for a, b in ARROWS if b[:2] == ("_kernel", "native")}
    assert users == {"_kernel"}


def test_the_two_sides_of_the_fork_server_share_only_their_protocol():
    sides = {(a[1], b[1]) for a, b in ARROWS if a[0] == b[0] == "_forkserver"}
    assert ("caller", "protocol") in sides
    assert sides.isdisjoint({("caller", "server"), ("server", "caller"), ("protocol", "caller")})


@cache
def classes(module):
    return [node for node in ast.walk(TREES[module]) if isinstance(node, ast.ClassDef)]


def family_of(*names):
    """These classes, and all that derive from them."""
    family, every = set(names), [each for module in MODULES for each in classes(module)]
    for _ in range(3):
        family |= {each.name for each in every if family & set(map(ast.unparse, each.bases))}
    return family


@cache
def names_used_in(layer):
    nodes = [node for module in MODULES if module[0] == layer for node in ast.walk(TREES[module])]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}


@pytest.mark.parametrize("layer", ["_model", "_loops", "_io", "_api"])
def test_only_the_engine_and_the_front_ends_know_of_the_kernels_processes(layer):
    of_processes = family_of("Process", "Containment", "Launcher")
    assert "LocalProcess" in of_processes and "Process" in names_used_in("_engine")
    assert names_used_in(layer) & of_processes == set()


def test_nothing_can_reach_through_a_lifecycle():
    """It has no public attribute that holds, and no method that returns, one of its parts."""
    parts = family_of("Process", "Containment", "Stdio", "Pipe", "Scope")
    [lifecycle] = [each for each in classes(("_engine", "lifecycle")) if each.name == "Lifecycle"]
    methods = [node for node in lifecycle.body if isinstance(node, ast.FunctionDef)]
    given = {each.arg for each in methods[0].args.args if each.annotation and mentions(each, parts)}
    assert {"scope", "process", "stdio"} <= given
    for node in ast.walk(lifecycle):
        if isinstance(node, ast.Assign) and ast.unparse(node.value) in given:
            assert all(ast.unparse(target).startswith("self._") for target in node.targets)
    public = [method for method in methods if not method.name.startswith("_")]
    assert [method.name for method in public if mentions(method.returns, parts)] == []


def mentions(node, names):
    return any(isinstance(each, ast.Name) and each.id in names for each in ast.walk(node))


@cache
def private_names(layer, context):
    """The private attributes that a layer defines (`ast.Store`) or uses on others' objects."""
    found = set()
    for module in (module for module in MODULES if module[0] == layer):
        for node in ast.walk(TREES[module]):
            if context is ast.Store and isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                found.add(node.name)
            elif context is ast.Store and isinstance(node, ast.AnnAssign):
                found.add(ast.unparse(node.target))
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, context):
                is_own = ast.unparse(node.value) in ("self", "cls", "super()")
                found |= {node.attr} if is_own == (context is ast.Store) else set()
    found -= {"_replace"}  # A named tuple's is public.
    return {name for name in found if name.startswith("_") and not name.endswith("__")}


@pytest.mark.parametrize("layer", sorted(HEIGHT))
def test_no_layer_uses_the_private_parts_of_anothers_objects(layer):
    others = set().union(*(private_names(each, ast.Store) for each in HEIGHT if each != layer))
    # A layer's own private of the same name is no excuse for these.
    guarded = {"_process", "_stdio"} | (set() if layer == "_model" else {"_outcome", "_options"})
    own = private_names(layer, ast.Store) - guarded
    assert (private_names(layer, ast.Load) & (others | guarded)) - own == set()
