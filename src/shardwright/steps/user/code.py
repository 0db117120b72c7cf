"""The user's function, class or schema, in a form that can be keyed and sent to any worker."""

from __future__ import annotations

import ast
import os
import pickle
import sys
import traceback
from difflib import get_close_matches
from functools import reduce
from importlib import import_module, invalidate_caches
from itertools import takewhile
from pathlib import Path
from typing import Any

from shardwright.cache.layout import digest
from shardwright.errors import JobError, SetupError, is_own_frame
from shardwright.job.model import locate
from shardwright.steps.user import importer, reach
from shardwright.steps.user.local_modules import (
    ModuleText,
    add_file,
    code_digest,
    collect,
    collect_imports,
    find_module,
    parse_module,
    read_module,
)
from shardwright.steps.user.object_digest import ObjectDigest


class UserCode:
    """What `file.py:name` or `package.module:name` names, with every local module that it imports.

    Making one runs none of the user's code.
    """

    def __init__(self, reference: str, base: Path) -> None:
        self.label = reference
        place, _, self._attribute = reference.rpartition(":")
        self._modules: dict[str, ModuleText] = {}
        self._installed: object = None
        # Whether it may load a module that no import statement of its own names.
        self.imports_by_name = False
        # Whether it changes each top-level variable that it can use, by the module's path and the name.
        self.variables: dict[tuple[str, str], bool] = {}
        invalidate_caches()
        try:
            if place.endswith(".py") or os.sep in place:
                self._take_file(Path(locate(place, base)), base)
            else:
                self._take_module(place, base)
            self._whole = self._fingerprint = self._fingerprint_of(None)
            self._leave_out_unreached()
        except (SyntaxError, UnicodeDecodeError, OSError) as error:
            raise JobError(f"{reference} cannot be read: {error}") from None

    def _take_file(self, path: Path, base: Path) -> None:
        if not path.is_file():
            raise JobError(f"{self.label}: there is no file {path}")
        packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
        self._roots = [str(folder) for folder in (path.parent, base, *(p.parent for p in packages[-1:]))]
        self._module = ".".join([*(package.name for package in reversed(packages)), path.stem])
        spec = find_module(self._module, self._roots)
        if packages and spec and spec.origin == str(path):
            collect(self._module, self._roots, self._modules)
        else:
            # A name of its own, since the file may be called tokenize.py or datasets.py.
            self._module = f"{importer.PRIVATE_PREFIX}{digest(str(path))[:8]}"
            module = ModuleText(str(path), read_module(str(path)), False)
            add_file(self._module, module, self._roots, self._modules)

    def _take_module(self, name: str, base: Path) -> None:
        self._module, self._roots = name, [str(base)]
        collect(name, self._roots, self._modules)
        if name in self._modules or name.partition(".")[0] in sys.stdlib_module_names:
            return
        if not (spec := find_module(name, self._roots)):
            raise JobError(f"{self.label}: there is no module {name!r} beside the job file or installed")
        # An installed package is not sent along. Its files' sizes and times stand for its version.
        top = find_module(name.partition(".")[0], self._roots) or spec
        files = [
            file for folder in top.submodule_search_locations or () for file in Path(folder).rglob("*.py")
        ]
        stats = [file.stat() for file in sorted(files) or [Path(spec.origin or "")]]
        self._installed = digest([(stat.st_size, stat.st_mtime_ns) for stat in stats])

    def _leave_out_unreached(self) -> None:
        """Count only the part of the function's own module that it can reach, where that can be told."""
        own = self._modules.get(self._module)
        if not own or not (tree := parse_module(own.text)):
            return
        part = reach.reached(tree, self._attribute.partition(".")[0])
        others: dict[str, ModuleText] = {}
        if package := self._module.rpartition(".")[0]:
            collect(package, self._roots, others)
        collect_imports(self._module, own, part, self._roots, others)
        trees = {m.path: parsed for m in others.values() if (parsed := parse_module(m.text))} | {
            own.path: part
        }
        reflects, unpickles = reach.uses_reflection(trees.values()), reach.unpickles(trees.values())
        self.imports_by_name = reflects or unpickles
        is_importable = not self._module.startswith(importer.PRIVATE_PREFIX)
        if reflects or self._module in others or (unpickles and is_importable):
            trees[own.path] = tree
        else:
            # A module that is left out here and loaded after all is one of the `unlisted_imports`.
            self._modules = {name: self._modules.get(name, module) for name, module in others.items()}
            self._modules[self._module] = own
            self._fingerprint = self._fingerprint_of(part)
        for path, counted in trees.items():
            self.variables |= {(path, name): changes for name, changes in reach.variables(counted).items()}

    def fingerprint(self) -> object:
        return self._fingerprint

    def released_fingerprint(self) -> object:
        """Version 0.1 counted all of the module."""
        return self._whole

    def _fingerprint_of(self, own_part: ast.Module | None) -> object:
        texts = {name: code_digest(module.text) for name, module in self._modules.items() if module.text}
        if self._module in texts:
            texts[""] = code_digest(self._modules[self._module].text, own_part)
            del texts[self._module]
        return [self._attribute, sorted(texts.items()), self._installed and (self._module, self._installed)]

    def check(self) -> None:
        """Refuse a syntax error or a name that the module never binds."""
        if not (module := self._modules.get(self._module)):
            return
        try:
            nodes = list(ast.walk(ast.parse(module.text, module.path)))
        except SyntaxError as error:
            raise JobError(f"{module.path}, line {error.lineno}: {error.msg}") from None
        bound = {getattr(node, key, None) for node in nodes for key in ("name", "asname", "id")}
        wanted = self._attribute.partition(".")[0]
        if bound.isdisjoint({wanted, "*", "__getattr__", "globals"}):
            defined = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(wanted, defined, n=1))
            raise JobError(f"{self.label}: {module.path} does not define {wanted!r}.{hint}")

    def load(self) -> Any:
        importer.install(self._modules, self._roots)
        try:
            return reduce(getattr, self._attribute.split("."), import_module(self._module))
        except (Exception, SystemExit) as error:
            raise SetupError(f"{self.label} could not be loaded\n{user_traceback(error)}") from None


class UserObject:
    """An object given from Python. The user's own modules travel with it."""

    def __init__(self, value: object) -> None:
        self.imports_by_name = True
        self.variables: dict[tuple[str, str], bool] = {}
        self.label = str(getattr(value, "__name__", type(value).__name__))
        self._roots = [os.path.abspath(folder) for folder in sys.path]
        try:
            traced = ObjectDigest(value)
            self._digest, self._pickle = traced.digest, _pickle_with(value, traced.local_modules)
        except (pickle.PickleError, TypeError, AttributeError, RecursionError) as error:
            raise JobError(
                f"{self.label} cannot be sent to the workers: {error}. Create such objects inside the "
                "function, or give a class, which is built once on each worker."
            ) from None

    def fingerprint(self) -> object:
        return self._digest

    released_fingerprint = fingerprint

    def check(self) -> None:
        """The object exists, so nothing about it can be misspelt."""

    def load(self) -> Any:
        importer.install({}, self._roots)
        return pickle.loads(self._pickle)


def _pickle_with(value: object, modules: set[str]) -> bytes:
    import cloudpickle

    added = [sys.modules[name] for name in modules - cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PickleError, TypeError):
        pass  # A module holds something that cannot travel, so workers must import it themselves.
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
    return bytes(cloudpickle.dumps(value))


def user_traceback(error: BaseException) -> str:
    """The whole traceback, causes included, without the product's frames."""
    whole = traceback.TracebackException.from_exception(error)
    pending = [whole]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not is_own_frame(frame.filename)]
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return "".join(whole.format()).rstrip()
