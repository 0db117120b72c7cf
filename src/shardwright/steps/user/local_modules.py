"""Find the user's own modules, as opposed to installed ones, and follow their imports."""

from __future__ import annotations

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path

from shardwright.cache.layout import digest


@dataclass(frozen=True)
class ModuleText:
    """A module as it was when the run began. A folder with no `__init__.py` has no text."""

    path: str
    text: str
    is_package: bool


@cache
def _installed_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


def is_local(name: str, path: str | None) -> bool:
    if not path or name.partition(".")[0] == "shardwright":
        return False
    real = os.path.realpath(path)
    return not real.startswith(_installed_folders()) and "site-packages" not in Path(real).parts


def parse_module(text: str) -> ast.Module | None:
    """None after a syntax error, which Python reports if the module is ever imported."""
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def code_digest(text: str, tree: ast.Module | None = None) -> str:
    """The same for two texts that differ only in comments and layout. With `tree`, only that part counts."""
    tree = tree or parse_module(text)
    return digest(ast.dump(tree) if tree else text)


def read_module(path: str) -> str:
    return decode_source(Path(path).read_bytes())


def with_relative_paths(digests: Mapping[str, str], base: str) -> dict[str, str]:
    """Each module also by its path from the job's folder, which is where a copy of the project has it."""
    return {**digests, **{os.path.relpath(path, base): digest for path, digest in digests.items()}}


def imports_unchanged(digests: Mapping[str, str], base: Path) -> bool:
    """A module that is not on this machine was a remote worker's own, and cannot be checked."""
    located = ((os.path.normpath(base / path), was) for path, was in digests.items())
    return all(not os.path.exists(path) or code_digest(read_module(path)) == was for path, was in located)


def find_module(name: str, roots: Sequence[str]) -> ModuleSpec | None:
    """Where `import name` would lead with `roots` first on the path. Runs no module."""
    parent, _, last = name.rpartition(".")
    if parent:
        package = find_module(parent, roots)
        folders = package and package.submodule_search_locations
        # By its last name alone, since the import system would look for the parent in sys.modules.
        return PathFinder.find_spec(last, list(folders)) if folders else None
    if name in sys.stdlib_module_names:
        return None
    nearby = PathFinder.find_spec(name, list(roots))
    if nearby and nearby.origin:
        return nearby
    try:
        # A bare folder, such as one of data, yields to an installed package of its name.
        elsewhere = PathFinder.find_spec(name) if name in sys.modules else find_spec(name)
    except (ImportError, ValueError):
        elsewhere = None
    return elsewhere if elsewhere and elsewhere.origin else nearby or elsewhere


def collect(name: str, roots: Sequence[str], found: dict[str, ModuleText]) -> None:
    """Add the module `name`, if it is local, its packages, and all that they import."""
    if name in found:
        return
    if parent := name.rpartition(".")[0]:
        collect(parent, roots, found)
        if parent not in found:
            return
    if not (spec := find_module(name, roots)):
        return
    folders = list(spec.submodule_search_locations or ())
    if spec.origin and spec.origin.endswith(".py") and is_local(name, spec.origin):
        add_file(name, ModuleText(spec.origin, read_module(spec.origin), bool(folders)), roots, found)
    elif not spec.origin and folders and is_local(name, folders[0]):
        found[name] = ModuleText(os.path.join(folders[0], "__init__.py"), "", True)


def add_file(name: str, module: ModuleText, roots: Sequence[str], found: dict[str, ModuleText]) -> None:
    found[name] = module
    if tree := parse_module(module.text):
        collect_imports(name, module, tree, roots, found)


def collect_imports(
    name: str, module: ModuleText, tree: ast.Module, roots: Sequence[str], found: dict[str, ModuleText]
) -> None:
    """Add the local modules that `tree`, which is `module` or a part of it, imports."""
    for imported in _imports(tree, name if module.is_package else name.rpartition(".")[0]):
        collect(imported, roots, found)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            if origin := ".".join(filter(None, [*above, node.module])):
                yield origin
                yield from (f"{origin}.{alias.name}" for alias in node.names if alias.name != "*")
