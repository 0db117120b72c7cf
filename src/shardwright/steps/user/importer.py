"""Import the user's modules on a worker, from the texts that the run began with."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from shardwright.steps.user.local_modules import ModuleText, code_digest, is_local, read_module

# Starts the name of a module that was given as a file, and which no import statement can name.
PRIVATE_PREFIX = "user_step_"


class _Importer(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.modules: dict[str, ModuleText] = {}
        self.looked_at = set(sys.modules)
        self.unlisted: dict[str, str] = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not (module := self.modules.get(fullname)):
            return None
        spec = ModuleSpec(fullname, self, origin=module.path)
        spec.has_location = True
        if module.is_package:
            spec.submodule_search_locations = [os.path.dirname(module.path)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source = self.modules[module.__name__]
        # With no mtime the entry never expires, so tracebacks show lines on a machine without the file.
        linecache.cache[source.path] = (len(source.text), None, source.text.splitlines(True), source.path)
        exec(compile(source.text, source.path, "exec", dont_inherit=True), module.__dict__)


_importer: _Importer | None = None


def install(modules: Mapping[str, ModuleText], roots: Sequence[str]) -> None:
    """Make `import` find these texts, and fall back on `roots` for what the code imports in other ways."""
    global _importer
    if _importer is None:
        _importer = _Importer()
        sys.meta_path.insert(0, _importer)
    if any(_importer.modules.get(name, module) != module for name, module in modules.items()):
        # A module that was imported may hold on to names from one that is now different.
        for name in _importer.modules:
            sys.modules.pop(name, None)
    _importer.modules.update(modules)
    sys.path.extend(root for root in roots if root not in sys.path)


def unlisted_imports() -> dict[str, str]:
    """The digest, by path, of each local module that was loaded without an import statement leading to it.

    `importlib` and changes to `sys.path` hide a module from the syntax tree. It shapes the rows all the same.
    """
    if _importer is None:
        return {}
    for name in sys.modules.keys() - _importer.looked_at - _importer.modules.keys():
        _importer.looked_at.add(name)
        path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.endswith(".py") and is_local(name, path):
            with suppress(OSError):
                _importer.unlisted[path] = code_digest(read_module(path))
    return dict(_importer.unlisted)


def listed_imports() -> dict[str, str]:
    """The same for the modules that came with a step, and that another step could import by name."""
    modules = _importer.modules.items() if _importer else ()
    named = (module for name, module in modules if module.text and not name.startswith(PRIVATE_PREFIX))
    return {module.path: code_digest(module.text) for module in named}
