"""Which of a tokenizer's chat templates, or which other, a job uses."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardwright.errors import JobError

if TYPE_CHECKING:
    from shardwright.steps.tokens.engine import Engine
    from shardwright.steps.tokens.turns import TurnFinder


def compile_templates(
    sources: Mapping[str, str], values: Mapping[str, Any], engine: Engine
) -> dict[str, TurnFinder]:
    from jinja2 import TemplateSyntaxError

    from shardwright.steps.tokens.template import Template
    from shardwright.steps.tokens.turns import TurnFinder

    try:
        finders = {
            use: TurnFinder(Template(source, values), engine.added, values.get("eos_token"))
            for use, source in sources.items()
        }
    except TemplateSyntaxError as error:
        raise JobError(f"the chat template, line {error.lineno}: {error.message}") from None
    return {"tool_use": finders["default"], **finders}


def choose_templates(
    choice: str | None, tokenizer: str, own: Mapping[str, str], base: str | Path
) -> dict[str, str]:
    """The template for all rows as `default`, and as `tool_use` any other for rows with tools."""
    names = f" It has the templates {', '.join(own)}." if own else ""
    if choice is None:
        if "default" not in own:
            raise JobError(f"{tokenizer} has no default chat template. Give one as `template`.{names}")
        return {use: own[use] for use in ("default", "tool_use") if use in own}
    if "{{" in choice or "{%" in choice:
        return {"default": choice}
    if choice in own:
        return {"default": own[choice]}
    try:
        return {"default": Path(base, os.path.expanduser(choice)).read_text("utf-8")}
    except (OSError, ValueError) as error:
        raise JobError(
            f"template: {choice!r} is no Jinja text, no template of {tokenizer}, "
            f"and no readable file ({error}).{names}"
        ) from None
