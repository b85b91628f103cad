"""Extract the imports of Python and Rust source trees, and check them against a layer order.

A module is a tuple of names from the root of its package or crate, which is `ROOT`.
"""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

ROOT = ()


class Import(NamedTuple):
    source: tuple[str, ...]
    target: tuple[str, ...]

    def __str__(self):
        return " imports ".join(".".join(module) or "the root" for module in self)


def _get_module(path, directory, *index_names):
    parts = path.relative_to(directory).with_suffix("").parts
    return parts[:-1] if parts[-1] in index_names else parts


def _resolve_imports(paths_by_module):
    """Map each imported path to the innermost module on it. A name in the root maps to `ROOT`."""
    imports = set()
    for source, paths in paths_by_module.items():
        for path in paths:
            while path and path not in paths_by_module:
                path = path[:-1]
            imports.add(Import(source, path))
    return set(paths_by_module), {edge for edge in imports if edge.source != edge.target}


def iter_python_paths(source_text, package):
    """Yield the absolute path of every name imported at any depth by a module in `package`."""
    for node in ast.walk(ast.parse(source_text)):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ((*base, *module, alias.name) for alias in node.names)


def read_python_imports(directory):
    """Return the modules of the package in `directory`, and the imports among them."""
    paths_by_module = {}
    for file in [*directory.rglob("*.py"), *directory.rglob("*.pyi")]:
        package = file.parent.relative_to(directory.parent).parts
        paths = iter_python_paths(file.read_text("utf-8"), package)
        module = _get_module(file, directory, "__init__")
        paths_by_module[module] = [path[1:] for path in paths if path[0] == directory.name]
    return _resolve_imports(paths_by_module)


_RUST_TOKEN = re.compile(
    r"""
    //[^\n]* | /\*.*?\*/                                      # Comments
    | b?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*"  # Strings
    | '(?:\\.[^']*|[^'\\])'                                   # Characters
    | pub\s*\([^)]*\)                                         # Visibility, which imports nothing
    | (?P<token>\#!?\[cfg\(test\)\] | \w+ | :: | \S)
    """,
    re.DOTALL | re.VERBOSE,
)


def _tokenise_rust(source_text):
    """Return the tokens outside `#[cfg(test)]` code, and the names of the test-only modules."""
    tokens = (match["token"] for match in _RUST_TOKEN.finditer(source_text) if match["token"])
    production_tokens, test_modules = [], []
    for token in tokens:
        if token == "#![cfg(test)]":
            break
        if token != "#[cfg(test)]":
            production_tokens.append(token)
            continue
        item, depth = [], 0
        for token in tokens:
            item.append(token)
            depth += (token in "([{") - (token in ")]}")
            if depth < 0:  # The item was the last field or variant of its block.
                production_tokens.append(token)
            # A comma ends a field or variant, but not the generics of a function or type.
            is_field_end = token == "," and {"fn", "impl", "struct", "enum", "type"}.isdisjoint(
                item
            )
            if depth < 0 or (depth == 0 and (token in ";}" or is_field_end)):
                break
        if item[-3::2] == ["mod", ";"]:
            test_modules.append(item[-2])
    return production_tokens, test_modules


def _parse_rust_path(tokens, index, prefix):
    """Return the paths of the use tree or expression at `index`, and the index after it."""
    token = tokens[index]
    if token == "{":
        paths = []
        while tokens[index] != "}":
            if tokens[index] in "{," and tokens[index + 1] != "}":
                branch, index = _parse_rust_path(tokens, index + 1, prefix)
                paths += branch
            else:
                index += 1
        return paths, index + 1
    path = {"crate": ROOT, "super": prefix[:-1], "self": prefix}.get(token, (*prefix, token))
    if tokens[index + 1] == "::":
        return _parse_rust_path(tokens, index + 2, path)
    return [path], index + 1


def _iter_rust_paths(tokens, module):
    # The enclosing module at each brace depth, since `super` is relative to an inline module.
    scopes, index = [module], 0
    while index < len(tokens):
        token = tokens[index]
        if token in ("crate", "super", "self") and tokens[index + 1] == "::":
            paths, index = _parse_rust_path(tokens, index, scopes[-1])
            yield from paths
            continue
        if token == "{":
            scopes.append(scopes[-1] + (tokens[index - 1],) * (tokens[index - 2] == "mod"))
        elif token == "}":
            scopes.pop()
        index += 1


def read_rust_imports(directory):
    """Return the non-test modules of the crate in `directory`, and the imports among them."""
    paths_by_module, test_modules = {}, []
    for file in directory.rglob("*.rs"):
        module = _get_module(file, directory, "lib", "mod")
        tokens, names = _tokenise_rust(file.read_text("utf-8"))
        paths_by_module[module] = list(_iter_rust_paths(tokens, module))
        test_modules += [(*module, name) for name in names]
    return _resolve_imports(
        {
            module: paths
            for module, paths in paths_by_module.items()
            if not any(module[: len(prefix)] == prefix for prefix in test_modules)
        }
    )


def find_order_violations(modules, imports, layers, parent=ROOT):
    """List the children of `parent` that are in no layer, and the imports against the order.

    `layers` starts at the lowest. Each is a name, or a tuple of names that may not import each
    other. `parent` is above its children, so they may not import its re-exports.
    """
    ranks = {
        name: rank
        for rank, layer in enumerate(layers)
        for name in ([layer] if isinstance(layer, str) else layer)
    } | {None: len(layers)}

    def get_child(module):
        return module[len(parent)] if module != parent else None

    members = {module for module in modules if module[: len(parent)] == parent}
    violations = {f"{name} is in no layer" for name in map(get_child, members) if name not in ranks}
    for edge in imports:
        if members.issuperset(edge):
            source, target = map(get_child, edge)
            if source != target and ranks.get(target, -1) >= ranks.get(source, len(ranks)):
                violations.add(str(edge))
    return sorted(violations)


def find_forbidden_imports(imports, source, targets):
    """List the imports from the top-level module `source` to any of the top-level `targets`."""
    pairs = {((source,), (target,)) for target in targets}
    return sorted(str(edge) for edge in imports if (edge.source[:1], edge.target[:1]) in pairs)


def find_cycle(imports):
    """Return the modules on one import cycle, or an empty list."""
    sorter = TopologicalSorter()
    for source, target in sorted(imports):
        sorter.add(".".join(source), ".".join(target))
    try:
        sorter.prepare()
    except CycleError as error:
        return error.args[1]
    return []
