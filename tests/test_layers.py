"""Imports run one way, in Python and in Rust. Layers are listed from the lowest."""

from pathlib import Path

import pytest

from tests.support.imports import (
    find_cycle,
    find_forbidden_imports,
    find_order_violations,
    iter_python_paths,
    read_python_imports,
    read_rust_imports,
)

REPOSITORY = Path(__file__).parents[1]
PYTHON_LAYERS = [
    "_core",
    ("_validation", "_files"),
    ("_numeric", "_labels"),
    "keypoints",
    "models",
    "fusion",
    "check",
    "cues",
    "io",
    "plot",
    ("pose", "tracking"),
    "cli",
    "demo",
    "__main__",
]
RUST_LAYERS = [
    "error",
    "runtime",
    "geometry",
    "kernels",
    "linalg",
    "observation",
    "problem",
    "solution",
    "graph",
    "search",
    "agreement",
    "objective",
    "solve",
    "kalman",
    "check",
]
OBJECTIVE_LAYERS = ["consensus", "quorum", "mixture", "point", "max_mixture"]
# The checker shares no code with the searches that it checks.
CHECK_DEPENDENCIES = {"check", "error", "runtime", "observation", "problem", "solution"}


@pytest.fixture(scope="module")
def python_tree():
    return read_python_imports(REPOSITORY / "python/orthofuse")


@pytest.fixture(scope="module")
def rust_tree():
    return read_rust_imports(REPOSITORY / "rust/core/src")


def test_python_modules_import_only_lower_layers(python_tree):
    assert python_tree[1], "no imports were found"
    assert find_order_violations(*python_tree, PYTHON_LAYERS) == []


def test_python_modules_have_no_import_cycle(python_tree):
    assert find_cycle(python_tree[1]) == []


def test_tests_do_not_import_benches():
    violations = [
        f"{file.relative_to(REPOSITORY)} imports {'.'.join(path)}"
        for file in sorted(REPOSITORY.glob("tests/**/*.py"))
        for path in iter_python_paths(
            file.read_text("utf-8"), file.parent.relative_to(REPOSITORY).parts
        )
        if path[0] == "benches"
    ]
    assert violations == []


def test_rust_modules_import_only_lower_layers(rust_tree):
    assert rust_tree[1], "no imports were found"
    assert find_order_violations(*rust_tree, RUST_LAYERS) == []


def test_objectives_import_only_earlier_objectives(rust_tree):
    assert find_order_violations(*rust_tree, OBJECTIVE_LAYERS, parent=("objective",)) == []


def test_the_generic_search_does_not_import_the_problem(rust_tree):
    assert find_forbidden_imports(rust_tree[1], "search", ["problem"]) == []


def test_the_checker_imports_no_search_code(rust_tree):
    assert (
        find_forbidden_imports(rust_tree[1], "check", set(RUST_LAYERS) - CHECK_DEPENDENCIES) == []
    )
