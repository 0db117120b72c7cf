"""A chat template in Jinja's sandbox, set up as transformers does, which records where each message went."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from shardwright.steps.tokens.conversation import Message, Unusable

Span = tuple[int, int]

# What `strftime_now` takes for now. The clock would give other rows each day, and in each shard.
FIXED_DATE = datetime(2024, 7, 26)
_RENDERING = "_rendering"


class Rendering:
    """A conversation's text. While it is written, loops and generation blocks report to this."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.text = ""
        # What a loop over the messages wrote while it was at each, by the message's index.
        self.turns: dict[int, Span] = {}
        # What each {% generation %} block wrote, and where it should be.
        self.generated: list[tuple[int, str]] = []
        self._indices = {id(message): index for index, message in enumerate(messages)}
        self._written = 0
        self._open: tuple[int, int, int] | None = None

    def _at_item(self, loop: int, item: object) -> None:
        # A loop inside a message's turn only looks other messages up.
        if self._open is not None and self._open[0] == loop:
            _, index, start = self._open
            self._open = None
            if self._written > start:
                self.turns[index] = (start, self._written)
        if self._open is None and id(item) in self._indices:
            self._open = (loop, self._indices[id(item)], self._written)

    def _at_generation(self, text: str) -> str:
        self.generated.append((self._written, text))
        return text


class Template:
    def __init__(self, source: str, values: Mapping[str, Any]) -> None:
        """Every rendering gets `values`. Raises jinja2.TemplateError if `source` is no template."""
        environment = _environment()
        tree = _WatchLoops().visit(environment.parse(source))
        self._compiled = environment.from_string(tree.set_environment(environment))
        # Each rendering copies these, which is slow from Jinja's chain of mappings.
        self._compiled.globals = dict(self._compiled.globals)
        self._values = {"documents": None, **values}
        self.names = {name.name for name in tree.find_all(nodes.Name)}
        # Its quoted strings and attributes, among which are the roles and the keys that it knows.
        self.words = {node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)}
        self.words |= {node.attr for node in tree.find_all(nodes.Getattr)}

    def render(self, messages: Sequence[Message], tools: Any, prompt: bool = False) -> Rendering:
        rendering = Rendering(messages)
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": prompt}
        pieces = []
        try:
            for piece in self._compiled.generate({**self._values, **variables, _RENDERING: rendering}):
                pieces.append(piece)
                rendering._written += len(piece)
        except MemoryError:
            raise
        except Exception as error:  # A template is code, and may raise anything.
            raise Unusable(f"the chat template raised {type(error).__name__}: {error}") from None
        rendering.text = "".join(pieces)
        return rendering


class _WatchLoops(NodeTransformer):
    """Make every loop report each item, and its end. The output stays the same."""

    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]

        def report(item: nodes.Expr) -> nodes.Node:
            arguments = [nodes.Const(id(loop)), item]
            call = nodes.Filter(nodes.Name(_RENDERING, "load"), "_at_item", arguments, [], None, None)
            return nodes.ExprStmt(call).set_lineno(loop.lineno)

        loop.body.insert(0, report(nodes.Name(loop.target.name, "load")))
        return [loop, report(nodes.Const(None))]


class _Generation(Extension):
    """{% generation %} ... {% endgeneration %} marks what the assistant says."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = self.call_method("_note", [nodes.Name(_RENDERING, "load")])
        return nodes.CallBlock(call, [], [], body).set_lineno(line)

    def _note(self, rendering: Rendering, caller: Callable[[], str]) -> str:
        return rendering._at_generation(caller())


class _Namespace(Namespace):
    """Python looks some underscored names up on an object, so a template may set none."""

    def __init__(self, /, *args: Any, **values: Any) -> None:
        Namespace.__init__(self)
        for name, value in dict(*args, **values).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace cannot hold {name!r}")
        Namespace.__setitem__(self, name, value)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own sorts the keys and escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class _Sandbox(ImmutableSandboxedEnvironment):
    """Gives the same answers sooner for `message.role` and `loop.first`."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute in obj and not hasattr(obj, attribute):
            return obj[attribute]
        if type(obj) is LoopContext and attribute in ("first", "last", "index", "index0"):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _environment() -> ImmutableSandboxedEnvironment:
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
    environment.filters.update(tojson=_to_json, _at_item=Rendering._at_item)
    # These two give other text on each call.
    del environment.filters["random"], environment.globals["lipsum"]
    environment.globals.update(
        raise_exception=_raise_exception, strftime_now=FIXED_DATE.strftime, namespace=_Namespace
    )
    return environment
