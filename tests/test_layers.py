"""Imports point one way. Those in functions, for type checking, and in Cython all count."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

import ge_core

ROOT = Path(ge_core.__file__).parent
# From the bottom. A module may import from its own part, and from those of earlier rows.
LAYERS = [
    {"contexts", "errors", "files", "forks", "text", "tuning", "version"},
    {"_chain", "_heap"},
    {"_sched", "kernel"},
    {"core"},
    {"kernels"},
    {"isa"},
    {"graph"},
    {"ops"},
    {"engines"},
    {"compiler"},
    {"runtime"},
    {"tracing", "onnx"},
    {"dask", "cli"},
    {"__main__"},
]
CYTHON_IMPORT = re.compile(r"^\s*from (ge_core[\w.]*) c?import (\([^)]*\)|.*)", re.MULTILINE)
CYTHON_PLAIN_IMPORT = re.compile(r"^\s*c?import ([^#\n]*)", re.MULTILINE)


def imported_names(path):
    """Dotted names, each of which begins with a module's."""
    text = path.read_text("utf-8")
    if path.suffix != ".py":
        for module, names in CYTHON_IMPORT.findall(text):
            yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))
        for names in CYTHON_PLAIN_IMPORT.findall(text):
            yield from re.findall(r"\bge_core[\w.]*", names)
        return
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """For each module, by its name within the package, the modules that it imports."""
    paths = defaultdict(list)
    for path in ROOT.rglob("*"):
        if path.suffix in (".py", ".pyx", ".pxd") and path != ROOT / "__init__.py":
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            paths[name].append(path)

    def module_of(dotted):
        parts = dotted.split(".")[1:] if dotted.startswith("ge_core.") else []
        prefixes = (".".join(parts[:end]) for end in range(len(parts), 0, -1))
        return next((prefix for prefix in prefixes if prefix in paths), None)

    return {
        module: {module_of(name) for path in own for name in imported_names(path)} - {None, module}
        for module, own in paths.items()
    }


def test_no_module_imports_from_a_higher_layer(imports):
    heights = {part: height for height, parts in enumerate(LAYERS) for part in parts}
    upward = [
        f"{module} imports {other}"
        for module, others in imports.items()
        for other in others
        if (low := module.split(".")[0]) != (high := other.split(".")[0])
        and heights[high] >= heights[low]
    ]
    assert "core._plan" in imports["runtime.executor"]
    assert not upward


def test_there_is_no_circle(imports):
    graphlib.TopologicalSorter(imports).prepare()


def test_each_form_of_import_in_cython_is_seen(tmp_path):
    path = tmp_path / "module.pyx"
    path.write_text("import os, ge_core.a as a\n  cimport ge_core.b.c\nfrom ge_core import d\n")
    assert {*imported_names(path)} == {"ge_core.a", "ge_core.b.c", "ge_core.d"}


def test_no_tuning_constant_hides_another():
    statements = ast.parse((ROOT / "tuning.py").read_text("utf-8")).body
    names = [x.id for line in statements for x in ast.walk(line) if is_assigned(x)]
    assert len(names) == len({*names}) > 50


def is_assigned(node):
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
