"""A digest of a function object that is the same in every process, which its pickle is not."""

from __future__ import annotations

import dis
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, reduce
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import xxhash

from shardwright.steps.user.local_modules import ModuleText, code_digest, collect, is_local

_CLASS_BOOKKEEPING = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_CODE_PARTS = ("code", "consts", "names", "varnames", "argcount", "kwonlyargcount", "exceptiontable")


class ObjectDigest:
    """Covers code, defaults, closures and the globals in use, through all of the user's own modules."""

    def __init__(self, value: object) -> None:
        self.local_modules: set[str] = set()
        self._met: dict[int, tuple[int, object]] = {}
        self.digest = self._of(value)

    def _of(self, value: object) -> str:
        stream = io.BytesIO()
        pickler = pickle.Pickler(stream, protocol=5)
        pickler.persistent_id = self._stand_in  # type: ignore[method-assign]
        pickler.dump(value)
        return xxhash.xxh3_128_hexdigest(stream.getvalue())

    def _stand_in(self, value: Any) -> object:
        if isinstance(value, str):
            return value.encode(
                errors="surrogatepass"
            )  # Pickle would tell equal strings from identical ones.
        if isinstance(value, set | frozenset):
            return sorted(map(self._of, value))
        if isinstance(value, CodeType):
            return [getattr(value, f"co_{part}") for part in _CODE_PARTS]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, FunctionType) and hasattr(value, "dispatch") and hasattr(value, "registry"):
            return [value.registry]
        if isinstance(value, MappingProxyType):
            return [dict(value)]
        if isinstance(value, ModuleType):
            return [value.__name__, self._module_code(value.__name__)]
        is_builtin = isinstance(value, type) and value.__module__ == "builtins"
        if isinstance(value, FunctionType | type) and not is_builtin and self._is_users(value):
            if id(value) in self._met:
                return [self._met[id(value)][0]]
            self._met[id(value)] = (len(self._met), value)
            return [self._of(_class_body(value) if isinstance(value, type) else _function_body(value))]
        if type(value).__name__ == "_lru_cache_wrapper":
            return [value.__wrapped__]
        return None

    def _is_users(self, value: FunctionType | type) -> bool:
        name = value.__module__ or "__main__"
        module: Any = sys.modules.get(name)
        if is_local(name, getattr(module, "__file__", None)) and name != "__main__":
            self.local_modules.add(name)
            return True
        by_name = reduce(lambda at, part: getattr(at, part, None), value.__qualname__.split("."), module)
        return name == "__main__" or by_name is not value

    def _module_code(self, name: str) -> list[str]:
        found: dict[str, ModuleText] = {}
        collect(name, [], found)
        self.local_modules.update(found.keys() & sys.modules.keys())
        return [code_digest(module.text) for module in found.values()]


def _class_body(cls: type) -> object:
    members = {name: member for name, member in vars(cls).items() if name not in _CLASS_BOOKKEEPING}
    return cls.__qualname__, cls.__bases__, members


def _function_body(function: FunctionType) -> object:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A cell that is not filled yet.
            cells.append(cell.cell_contents)
    names = sorted(set(_names(function.__code__)) & function.__globals__.keys())
    used = {name: function.__globals__[name] for name in names}
    return function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells, used


def _names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
