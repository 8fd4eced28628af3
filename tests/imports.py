"""The import graph of a folder of source files, read from their syntax trees.

    graph = import_graph(ROOT / "trainer", "kcnn.trainer")
    assert order_violations(graph, ["data", "priors groups", "pipeline", "__init__"]) == []

A unit is a module or a package that lies directly in the folder. The file `__init__.py` there is the unit `__init__`.
"""

import ast
from collections.abc import Iterator, Sequence
from importlib.util import resolve_name
from pathlib import Path

Graph = dict[str, dict[str, str]]
"""For each unit, the other units that it imports, each with the file and line of one such import."""


def imported_names(path: Path, package: str) -> Iterator[tuple[str, int]]:
    """Yield the full dotted name and the line of every import in a file of `package`, wherever the import stands."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.lineno) for alias in node.names)


def import_graph(folder: Path, package: str) -> Graph:
    """Return the imports between the units of `folder`, which is imported as `package`.

    Imports inside functions and under `TYPE_CHECKING` count. A name that is not one of the folder's units, such as
    `kcnn.KcnnError`, counts as an import of `__init__`.
    """
    files = sorted(path.relative_to(folder) for path in folder.rglob("*.py"))
    graph: Graph = {file.parts[0].removesuffix(".py"): {} for file in files}
    for file in files:
        unit = file.parts[0].removesuffix(".py")
        for name, line in imported_names(folder / file, ".".join([package, *file.parent.parts])):
            if f"{name}.".startswith(f"{package}."):
                first, _, rest = name.removeprefix(package).lstrip(".").partition(".")
                # `kcnn.trainer.train` comes from a package that is installed under `kcnn` but lies elsewhere.
                target = first if first in graph or rest else "__init__"
                if target != unit:
                    graph[unit].setdefault(target, f"{file.as_posix()}:{line}")
    return graph


def order_violations(graph: Graph, layers: Sequence[str]) -> list[str]:
    """Return a message for each import of a unit that is not in an earlier layer, and for each fault in the list.

    Each layer is a string of unit names with spaces between them. Units of one layer may not import each other.
    Imports of units that lie outside the graph's folder are not checked.
    """
    level = {unit: number for number, layer in enumerate(layers) for unit in layer.split()}
    faults = [f"{unit} is in no layer" for unit in graph if unit not in level]
    faults += [f"{unit} is in a layer, but does not exist" for unit in level if unit not in graph]
    return faults or [
        f"{place} imports {target}, which does not come before {unit}"
        for unit, targets in graph.items()
        for target, place in targets.items()
        if target in level and level[target] >= level[unit]
    ]
