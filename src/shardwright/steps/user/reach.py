"""Which top-level statements of a module can affect one of its functions.

Whatever runs on import counts, and so does each definition whose name is written in something that
counts. Scopes are ignored, and every doubt is settled by counting more: that costs a rebuild, where
counting too little would give stale rows.
"""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

# With one of these, code can use a definition without writing its name.
_REFLECTION = {
    *("globals", "locals", "vars", "eval", "exec", "builtins", "__builtins__", "inspect", "gc.get_objects"),
    *("__import__", "importlib", "pkgutil", "pydoc", "runpy", "__spec__", "__loader__", "sys.modules"),
    *("__globals__", "f_globals", "f_locals", "__subclasses__"),
}
# A pickle names the modules and classes that it needs.
_UNPICKLING = {
    "pickle",
    "cloudpickle",
    "dill",
    "joblib",
    "shelve",
    "read_pickle",
    "allow_pickle",
    "torch.load",
}
# Calling these, or deriving from them, changes nothing else in the module.
_HARMLESS = {
    *("staticmethod", "classmethod", "property", "frozenset", "set", "object", "Exception", "re.compile"),
    *("functools.cache", "functools.lru_cache", "functools.cached_property"),
    *("dataclasses.dataclass", "typing.NamedTuple", "typing.TypedDict", "enum.Enum", "abc.ABC"),
    *("ValueError", "RuntimeError", "contextlib.contextmanager", "pathlib.Path", "pydantic.BaseModel"),
    *("torch.no_grad", "torch.inference_mode", "torch.nn.Module"),
}
# Importing these changes no result of code that does not name them. Another library may patch or register.
_HARMLESS_IMPORTS = sys.stdlib_module_names - {"__future__"} | {
    *("numpy", "pandas", "polars", "pyarrow", "scipy", "torch", "transformers"),
    *("httpx", "regex", "requests", "tqdm"),
}
_PLAIN_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp),
    *(ast.keyword, ast.arguments, ast.arg, ast.Pass, ast.Expr, ast.Assign, ast.AnnAssign),
    *(ast.expr_context, ast.operator, ast.unaryop),
)
_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "insert", "pop", "put", "setdefault", "update"}
_ONLY_AS_SCRIPT = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)
_WORD = re.compile(r"[^\W\d]\w*")


def reached(module: ast.Module, name: str) -> ast.Module:
    """`module` without the statements that cannot affect `name`, unless `uses_reflection` of the result."""
    harmless = _harmless_spellings(module)
    pending: list[ast.stmt] = []
    binding: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in module.body:
        bound = _only_binds(statement, harmless)
        if bound is None:
            pending.append(statement)
        for each in bound or ():
            binding[each].append(statement)
    # Python itself calls a module's __getattr__, and a name such as __all__ is read by others.
    for each in [name, *(each for each in binding if each.startswith("__") and each != "__doc__")]:
        pending += binding.pop(each, ())
    counted = set()
    while pending:
        counted.add(statement := pending.pop())
        for word in _words(statement):
            pending += binding.pop(word, ())
    return ast.Module([statement for statement in module.body if statement in counted], [])


def uses_reflection(modules: Iterable[ast.Module]) -> bool:
    return any(not _REFLECTION.isdisjoint(_names(module)) for module in modules)


def unpickles(modules: Iterable[ast.Module]) -> bool:
    return any(not _UNPICKLING.isdisjoint(_names(module)) for module in modules)


def variables(module: ast.Module) -> dict[str, bool]:
    """Its top-level variables, each with whether one of its functions is seen to change it."""
    changed: set[str] = set()
    functions = (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.Lambda))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Global):
            changed.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and (
            not isinstance(node.ctx, ast.Load) or getattr(node, "attr", None) in _MUTATORS
        ):
            changed.update(part.id for part in ast.walk(node.value) if isinstance(part, ast.Name))
    assignments = (each for each in module.body if isinstance(each, ast.Assign | ast.AnnAssign))
    return {name: name in changed for statement in assignments for name in _assigned(statement)}


def _only_binds(statement: ast.stmt, harmless: set[str]) -> list[str] | None:
    """The names that a statement binds, or None if running it may do more than that."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        imported = dict(_imported(statement))
        packages = {origin.partition(".")[0] for _, origin in _imported(statement)}
        return list(imported) if packages <= _HARMLESS_IMPORTS and "*" not in imported else None
    if isinstance(statement, ast.If) and ast.dump(statement.test) == _ONLY_AS_SCRIPT and not statement.orelse:
        return []
    if not _is_plain(statement, harmless):
        return None
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    return list(_assigned(statement)) or ["__doc__"]


def _is_plain(node: ast.AST, harmless: set[str]) -> bool:
    """Whether evaluating it runs none of the user's code, and changes no object."""
    parts: list[ast.AST] = list(ast.iter_child_nodes(node))
    if annotation := _annotation(node):
        if any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(annotation)):
            return False
        parts.remove(annotation)
    called: list[ast.expr] = []
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        parts, called = [node.args, *node.decorator_list], node.decorator_list
    elif isinstance(node, ast.Lambda):
        parts = [node.args]
    elif isinstance(node, ast.ClassDef):
        # A base or a metaclass may keep a list of its classes, and so may an object in the body.
        called = [*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)]
        values = [getattr(member, "value", None) for member in node.body]
        if any(isinstance(value, ast.Name | ast.Attribute) for value in values):
            return False
    elif isinstance(node, ast.Call):
        called = [node.func]
        if any(isinstance(argument, ast.Name) for argument in node.args):  # It may use up an iterator.
            return False
    elif not isinstance(node, _PLAIN_NODES) or (
        isinstance(node, ast.Attribute | ast.Tuple | ast.List) and not isinstance(node.ctx, ast.Load)
    ):
        return False
    spelled = (ast.unparse(each.func if isinstance(each, ast.Call) else each) for each in called)
    return harmless.issuperset(spelled) and all(_is_plain(part, harmless) for part in parts)


def _annotation(node: ast.AST) -> ast.expr | None:
    return getattr(node, "annotation", None) or getattr(node, "returns", None)


def _harmless_spellings(module: ast.Module) -> set[str]:
    """`_HARMLESS` as this module would write them, but for names that it also gives to other things."""
    meanings: dict[str, set[str]] = defaultdict(set)
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for bound, origin in _imported(node):
                meanings[bound].add(origin)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            meanings[node.name].add("")
    for bound in _assigned(module):
        meanings[bound].add("")
    if "*" in meanings:
        return set()
    spellings = {name for name in _HARMLESS if hasattr(builtins, name) and name not in meanings}
    for bound, (origin, *others) in meanings.items():
        if not others:
            names = (name for name in _HARMLESS if f"{name}.".startswith(f"{origin}."))
            spellings.update(bound + name.removeprefix(origin) for name in names)
    return spellings


def _assigned(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _imported(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that it binds, with the full name of what that then stands for."""
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            yield alias.asname or alias.name, f"{'.' * statement.level}{statement.module or ''}.{alias.name}"
        else:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)


def _words(statement: ast.stmt) -> Iterator[str]:
    """The names by which it may use other statements.

    A text such as a pandas query may hold some. One that is a single word is a column's name, and not
    a use of the function of that name, unless it stands for a type.
    """
    docstrings = {node.value for node in ast.walk(statement) if isinstance(node, ast.Expr)}
    types = filter(None, map(_annotation, ast.walk(statement)))
    in_types = {node for annotation in types for node in ast.walk(annotation)}
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield from _WORD.findall(node.value) if node in in_types or not node.value.isidentifier() else ()


def _names(module: ast.Module) -> set[str]:
    """What it names: builtins, what it imports and their attributes, and special attributes of anything."""
    names: set[str] = set()
    origins: dict[str, set[str]] = defaultdict(set)
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for bound, origin in _imported(node):
                origins[bound].add(origin)
                names.update([origin, origin.partition(".")[0], origin.rpartition(".")[2]])
    for node in ast.walk(module):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.update(f"{origin}.{node.attr}" for origin in origins.get(node.value.id, ()))
        # `model.eval()` and a column called "vars" are not the builtins, which have no underscore.
        special = getattr(node, "attr", None) or getattr(node, "arg", None) or getattr(node, "value", None)
        if isinstance(special, str) and "_" in special:
            names.add(special)
    return names
