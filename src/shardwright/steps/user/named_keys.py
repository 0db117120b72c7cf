"""Which keys of its dict a function can see, so that the other columns need not become Python values.

A lazy dict would not do, since compiled libraries read a dict's values without calling its methods. So this
reads the function's bytecode. Any use of the dict but those below, in any Python, means that it sees all.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

# With one of these, code can reach a variable without writing its name.
_REFLECTION = {
    "locals",
    "vars",
    "eval",
    "exec",
    "f_locals",
    "_getframe",
    "inspect",
    "breakpoint",
    "set_trace",
}
_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF")
# These hand the variable to an inner function, whose code is read too.
_CLOSURES = ("MAKE_CELL", "LOAD_CLOSURE")
_SUBSCRIPTS = ("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR")


def named_keys(function: Callable[[Any], Any]) -> frozenset[str] | None:
    """None unless its argument is used only as `row["a"]`, `row.get("a")` and `return row`."""
    target: Any = function
    position = 0
    if type(target) is partial:
        target, position = target.func, len(target.args)
    if isinstance(target, MethodType):
        target, position = target.__func__, position + 1
    elif not isinstance(target, FunctionType):
        target, position = inspect.getattr_static(type(target), "__call__", None), position + 1
    if not isinstance(target, FunctionType) or position >= target.__code__.co_argcount:
        return None
    return _keys_in(target.__code__, target.__code__.co_varnames[position])


@cache
def _keys_in(code: CodeType, variable: str) -> frozenset[str] | None:
    if not _REFLECTION.isdisjoint(code.co_names):
        return None
    keys: set[str] = set()
    operations = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, operation in enumerate(operations):
        if operation.opcode not in (*dis.haslocal, *dis.hasfree) or operation.opname in _CLOSURES:
            continue
        # From Python 3.13, one instruction may name two variables.
        if variable not in (operation.argval if isinstance(operation.argval, tuple) else [operation.argval]):
            continue
        if operation.opname not in _LOADS:
            return None
        following = operations[index + 1 : index + 5]
        if (key := _key_taken_by(following)) is not None:
            keys.add(key)
        elif following[0].opname != "RETURN_VALUE" or variable in code.co_freevars:
            return None
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and variable in inner.co_freevars:
            if (inner_keys := _keys_in(inner, variable)) is None:
                return None
            keys |= inner_keys
    return frozenset(keys)


def _key_taken_by(operations: Sequence[dis.Instruction]) -> str | None:
    """The key, if they begin with `["key"]`, `.get("key")` or `.get("key", constant)`."""
    if len(operations) < 2:
        return None
    key, after, *rest = operations
    if key.opname in ("LOAD_METHOD", "LOAD_ATTR") and key.argval == "get":
        key, arguments = after, 1
        if rest and rest[0].opname == "LOAD_CONST":
            rest, arguments = rest[1:], 2
        is_taken = bool(rest) and rest[0].opname in ("PRECALL", "CALL") and rest[0].arg == arguments
    else:
        is_taken = after.opname in _SUBSCRIPTS or (after.opname, after.argrepr) == ("BINARY_OP", "[]")
    return key.argval if is_taken and key.opname == "LOAD_CONST" and isinstance(key.argval, str) else None
