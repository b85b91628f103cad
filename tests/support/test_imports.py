"""The import checker detects violations, on small generated trees."""

import pytest

from tests.support.imports import (
    find_cycle,
    find_forbidden_imports,
    find_order_violations,
    read_python_imports,
    read_rust_imports,
)

PYTHON_FILES = ["__init__.py", "low/__init__.py", "low/a.py", "low/b.py", "high.py"]
RUST_FILES = ["lib.rs", "low/mod.rs", "low/a.rs", "low/b.rs", "high.rs"]
LAYERS = ["low", "high"]
UPWARD, TO_ROOT = ["low.a imports high"], ["low.a imports the root"]


@pytest.fixture
def write_tree(tmp_path):
    def write_files(names, contents):
        for name, text in (dict.fromkeys(names, "") | contents).items():
            path = tmp_path / "package" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return tmp_path / "package"

    return write_files


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import package.high", UPWARD),
        ("from package import high", UPWARD),
        ("from package.high import name", UPWARD),
        ("from ..high import name", UPWARD),
        ("def load():\n    from .. import high", UPWARD),
        ("import package as alias", TO_ROOT),
        ("from package import name", TO_ROOT),
        ("from . import b\nimport high\n'import package.high'", []),
    ],
)
def test_python_imports_are_resolved(write_tree, source, expected):
    directory = write_tree(PYTHON_FILES, {"low/a.py": source, "high.py": "import package.low.a"})
    assert find_order_violations(*read_python_imports(directory), LAYERS) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("use crate::high::Name;", UPWARD),
        ("use crate::{low::{b::X as Y, self}, high::{self, Name},};", UPWARD),
        ("use super::super::high::*;", UPWARD),
        ("fn f<'a>(x: &'a u8) { g('\"', crate::high::h::<u8>(), '}'); }", UPWARD),
        ("macro_rules! m { () => { $crate::high::f() }; }", UPWARD),
        ("mod inner { use super::super::super::high; }", UPWARD),
        ("#[cfg(test)] mod tests { fn f() {} } use crate::high;", UPWARD),
        ("#[cfg(test)] use crate::{a, b}; use crate::high;", UPWARD),
        ("struct S { #[cfg(test)] a: u8, b: crate::high::B, #[cfg(test)] c: u8 }", UPWARD),
        ("use crate::Name;", TO_ROOT),
        ("use super::b; pub(in crate::high) fn f() {}", []),
        ("mod inner { use super::super::b; }", []),
        ('// crate::high\n/* crate::high */ const S: &str = r#"" crate::high"#;', []),
        ("#[cfg(test)] mod tests { fn f() {} use crate::high; }", []),
        ("#[cfg(test)] fn f<A, B>(x: [u8; 2]) { crate::high::g() }", []),
    ],
)
def test_rust_imports_are_resolved(write_tree, source, expected):
    directory = write_tree(RUST_FILES, {"low/a.rs": source, "high.rs": "use crate::low::a;"})
    assert find_order_violations(*read_rust_imports(directory), LAYERS) == expected


@pytest.mark.parametrize(("attribute", "expected"), [("", UPWARD), ("#[cfg(test)]", [])])
def test_a_rust_file_is_ignored_only_if_declared_for_tests(write_tree, attribute, expected):
    contents = {"low/mod.rs": f"{attribute} pub(crate) mod a;", "low/a.rs": "use crate::high;"}
    tree = read_rust_imports(write_tree(RUST_FILES, contents))
    assert find_order_violations(*tree, LAYERS) == expected


def test_each_rule_detects_its_violation(write_tree):
    contents = {"high.py": "import package.low.a", "low/a.py": "from . import b"}
    modules, imports = read_python_imports(write_tree(PYTHON_FILES, contents))
    assert find_order_violations(modules, imports, ["low"]) == ["high is in no layer"]
    assert find_order_violations(modules, imports, [("low", "high")]) == ["high imports low.a"]
    assert find_order_violations(modules, imports, ["a", "b"], ("low",)) == ["low.a imports low.b"]
    assert find_order_violations(modules, imports, ["b", "a"], ("low",)) == []
    assert find_forbidden_imports(imports, "high", ["low"]) == ["high imports low.a"]
    assert find_forbidden_imports(imports, "low", ["high"]) == []
    assert find_cycle(imports) == []


def test_a_cycle_within_a_layer_is_detected(write_tree):
    contents = {"low/a.py": "from package.low.b import x", "low/b.py": "import package.low.a"}
    _, imports = read_python_imports(write_tree(PYTHON_FILES, contents))
    assert set(find_cycle(imports)) == {"low.a", "low.b"}
