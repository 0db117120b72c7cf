"""Notes on a chat template and its settings, which hold whatever the rows are."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING

from shardwright.steps.tokens.conversation import Unusable

if TYPE_CHECKING:
    from shardwright.steps.tokens.turns import TurnFinder

_SAMPLE = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]


def template_notes(finders: Mapping[str, TurnFinder], kwargs: Collection[str]) -> Iterator[str]:
    """`kwargs` are the names in `template_kwargs`."""
    names = sorted({name for finder in finders.values() for name in finder.template.names})
    for name in kwargs:
        if name not in names:
            near = get_close_matches(name, names, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else "Remove it."
            yield f"template_kwargs sets {name!r}, which the chat template does not use. {hint}"
    takes_a_date = "date_string" in names
    if "strftime_now" in names and not (takes_a_date and "date_string" in kwargs):
        advice = "Set date_string in template_kwargs" if takes_a_date else "Write it into a `template`"
        yield (
            "the chat template asks for the date, and gets 26 July 2024, so that builds repeat. "
            f"{advice} to choose the date."
        )
    if never_stops(finders["default"]):
        yield (
            "the chat template ends an answer with no token, so a model will not learn to stop. "
            "Give a `template` that writes one, such as eos_token."
        )


def never_stops(finder: TurnFinder) -> bool:
    """Raises Unusable if the template's turns cannot be told apart."""
    try:
        if finder.template.render(_SAMPLE, None).generated:
            return False
    except Unusable:
        return False  # It may only want more than the sample has; the rows will tell.
    return not finder.ends_turns()
