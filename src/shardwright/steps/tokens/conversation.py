"""A row's messages and tools, in the form that chat templates expect."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from typing import Any

Message = dict[str, Any]

# The content of their messages is a tool call.
_CALLERS = ("function_call", "tool_call")
_SPEAKERS = {
    "user": ("human", "user", "prompter"),
    "assistant": ("gpt", "assistant", "chatgpt", "bing", "bard", "model", "ai", "bot", "chatbot", *_CALLERS),
    "system": ("system",),
    "tool": ("tool", "observation", "function_response", "tool_response"),
}
_ROLES = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
USUAL_ROLES = {*_SPEAKERS, "developer", "function", "ipython"}
REASONING = ("reasoning_content", "thinking", "reasoning")
# What OpenAI, LlamaFactory, ms-swift, axolotl and others call an answer's share in the loss.
_WEIGHTS = ("weight", "loss_weight", "loss", "loss_scale", "loss_mask", "step_loss_mask", "train", "training")
# Those that are acted on, whatever the template.
ANSWER_KEYS = {"role", "content", "tool_calls", "masked", *REASONING, *_WEIGHTS}
_TRUTHS = {"true": 1.0, "false": 0.0}


class Unusable(Exception):
    """Why a conversation is a bad row."""


def without_nulls(value: Any) -> Any:
    """An Arrow struct gives null for every key that only other rows have."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def read_messages(value: Any, known: Collection[str]) -> list[Message]:
    """`known` are the template's own words."""
    entries = _objects(value, "the conversation")
    if not entries:
        raise Unusable("the conversation is null" if value is None else "the conversation has no messages")
    return [_message(entry, number, known) for number, entry in enumerate(entries, 1)]


def read_tools(value: Any) -> list[dict[str, Any]] | None:
    return None if value == "" else _objects(value, "tools")


def is_assistant(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def is_plain(message: Message) -> bool:
    """Whether it is some text and a role, and no more. Most are, and skip the work that others need."""
    content = message.get("content")
    return len(message) == 2 and "role" in message and isinstance(content, str) and content.strip() != ""


def has_text(content: Any) -> bool:
    """A part that is no text, such as an image, counts too."""
    if isinstance(content, list):
        return any(has_text(part.get("text", part) if isinstance(part, dict) else part) for part in content)
    return bool(content.strip() if isinstance(content, str) else content)


def with_reasoning(message: Message, reasoning: Any) -> Message:
    """Templates know a model's reasoning under either name."""
    return {**message, "thinking": message.get("thinking") or reasoning, "reasoning_content": reasoning}


def as_calls(value: Any, number: int) -> list[dict[str, Any]]:
    """From a name and arguments, or a list of such."""
    calls = _parsed(value, f"the function_call of message {number}")
    return [
        {"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])
    ]


def answers_to_learn(messages: list[Message], only_last: bool, note: Callable[[str], None]) -> set[int]:
    """Their indices. Raises Unusable if there is nothing in them."""
    answers = [index for index, message in enumerate(messages) if is_assistant(message)]
    if answers and all(is_plain(messages[index]) for index in answers):
        return set(answers[-only_last:])
    if not any(_says_something(messages[index]) for index in answers):
        roles = ", ".join(dict.fromkeys(message["role"] for message in messages))
        raise Unusable(f"there is nothing to learn: no assistant says anything (the roles are {roles})")
    learnt = {index for index in answers[-only_last:] if _is_wanted(messages[index], note)}
    if not any(_says_something(messages[index]) for index in learnt):
        which = "the last answer" if only_last else "every answer"
        raise Unusable(f"there is nothing to learn: {which} is empty, or marked as not to be learnt")
    return learnt


def _says_something(message: Message) -> bool:
    return any(has_text(message.get(key)) for key in ("content", "tool_calls", "reasoning_content"))


def _is_wanted(answer: Message, note: Callable[[str], None]) -> bool:
    weights = {key: _number(answer[key]) for key in _WEIGHTS if key in answer}
    # torchtune's key says the opposite.
    if 0 in weights.values() or _number(answer.get("masked")) == 1:
        return False
    for key in (key for key, weight in weights.items() if weight != 1):
        note(
            f"an answer's {key!r} is neither 0 nor 1, which a mask cannot hold, so the answer is learnt in "
            "full. Set it to 0 or 1 in a map."
        )
    return True


def _number(value: Any) -> float | None:
    try:
        return float(_TRUTHS.get(str(value).strip().lower(), value))
    except (TypeError, ValueError, OverflowError):
        return None


def _parsed(value: Any, what: str) -> Any:
    """CSV cells and some Parquet files hold JSON as text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise Unusable(f"{what} is text, and not JSON: {error}") from None


def _objects(value: Any, what: str) -> list[dict[str, Any]] | None:
    value = _parsed(value, what)
    if value is None:
        return None
    if isinstance(value, list):
        items = [_parsed(item, f"an item of {what}") for item in value]
        if all(isinstance(item, dict) for item in items):
            return items
    raise Unusable(f"{what} is not a list of objects")


def _message(entry: dict[str, Any], number: int, known: Collection[str]) -> Message:
    if is_plain(entry) and entry["role"] in ("user", "assistant", "system"):
        return dict(entry)
    message = {key: value for key, value in entry.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, number)
    if not isinstance(role := message.get("role"), str):
        raise Unusable(f"message {number} has neither role nor from; its keys are: {', '.join(message)}")
    speaker = role.strip().lower()
    usual = _ROLES.get(speaker, role)
    # Some templates have a word of their own for a role, such as `observation`.
    if usual == "assistant" or role not in known:
        message["role"] = usual
    if speaker in _CALLERS and "content" in message and "tool_calls" not in message:
        message |= {"content": "", "tool_calls": as_calls(message["content"], number)}
    if "function_call" in message and "function_call" not in known and not message.get("tool_calls"):
        message["tool_calls"] = as_calls(message["function_call"], number)
    if "tool_calls" in message:
        message["tool_calls"] = _objects(message["tool_calls"], f"tool_calls of message {number}") or []
    if reasoning := [message[key] for key in REASONING if key in message]:
        message = with_reasoning(message, next(filter(None, reasoning), reasoning[0]))
    if not message.keys() & {"content", "tool_calls", "reasoning_content"}:
        raise Unusable(f"message {number} has no content")
    return message


def _from_sharegpt(message: Message, number: int) -> Message:
    speaker = str(message.pop("from")).strip().lower()
    if speaker not in _ROLES:
        raise Unusable(f"message {number} is from {speaker!r}, which is none of {', '.join(_ROLES)}")
    said = {"content": message.pop("value")} if "value" in message else {}
    return {"role": speaker if speaker in _CALLERS else _ROLES[speaker], **said, **message}
