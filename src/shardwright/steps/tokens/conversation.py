"""A row's messages and tools, in the form that chat templates expect."""

from __future__ import annotations

import json
from typing import Any

Message = dict[str, Any]

_SPEAKERS = {
    "user": ("human", "user"),
    "assistant": ("gpt", "assistant", "chatgpt", "bing", "bard", "model", "function_call"),
    "system": ("system",),
    "tool": ("tool", "observation", "function_response"),
}
_SHAREGPT_ROLES = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
_REASONING = ("reasoning_content", "thinking", "reasoning")


class Unusable(Exception):
    """Why a conversation is a bad row."""


def without_nulls(value: Any) -> Any:
    """An Arrow struct gives null for every key that only other rows have."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def read_messages(value: Any) -> list[Message]:
    entries = _objects(value, "the conversation")
    if not entries:
        raise Unusable("the conversation is null" if value is None else "the conversation has no messages")
    messages = [_message(entry, number) for number, entry in enumerate(entries, 1)]
    if not any(is_assistant(message) and _says_something(message) for message in messages):
        roles = ", ".join(dict.fromkeys(message["role"] for message in messages))
        raise Unusable(f"there is nothing to learn: no assistant says anything (the roles are {roles})")
    return messages


def read_tools(value: Any) -> list[dict[str, Any]] | None:
    return None if value == "" else _objects(value, "tools")


def is_assistant(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def _says_something(message: Message) -> bool:
    said = (message.get(key) for key in ("content", "tool_calls", "reasoning_content"))
    return any(part.strip() if isinstance(part, str) else part for part in said)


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


def _message(entry: dict[str, Any], number: int) -> Message:
    message = {key: value for key, value in entry.items() if value is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, number)
    if not isinstance(message.get("role"), str):
        raise Unusable(f"message {number} has neither role nor from; its keys are: {', '.join(message)}")
    if "tool_calls" in message:
        message["tool_calls"] = _objects(message["tool_calls"], f"tool_calls of message {number}") or []
    # Templates know a model's reasoning under either name.
    for key in _REASONING:
        if key in message:
            message = {"thinking": message[key], **message, "reasoning_content": message[key]}
            break
    if not message.keys() & {"content", "tool_calls", "reasoning_content"}:
        raise Unusable(f"message {number} has no content")
    return message


def _from_sharegpt(message: Message, number: int) -> Message:
    speaker = str(message.pop("from"))
    if speaker.lower() not in _SHAREGPT_ROLES:
        raise Unusable(f"message {number} is from {speaker!r}, which is none of {', '.join(_SHAREGPT_ROLES)}")
    said = {"content": message.pop("value")} if "value" in message else {}
    if speaker.lower() == "function_call" and said:
        calls = _parsed(said["content"], f"the function_call of message {number}")
        calls = calls if isinstance(calls, list) else [calls]
        said = {"content": "", "tool_calls": [{"type": "function", "function": call} for call in calls]}
    return {"role": _SHAREGPT_ROLES[speaker.lower()], **said, **message}
