"""Keeps SQLite's "database is locked" from the UI of our own Prefect server.

Most of Prefect's routes read and then write in one transaction. If anyone else writes in between,
SQLite refuses at once, whatever its busy timeout, and Prefect rolls back and answers 503. Its Python
client then repeats the request, but its UI does not.
"""

import asyncio
import random
import time
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RETRY_SECONDS = 20


@dataclass
class RetryWhenLocked:
    """ASGI middleware that repeats a request while its answer is 503."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        received: list[Message] = []
        locked, deadline = True, time.monotonic() + _RETRY_SECONDS

        async def receive_again() -> Message:
            if unread:
                return unread.pop(0)
            received.append(message := await receive())
            return message

        async def send_unless_locked(message: Message) -> None:
            nonlocal locked
            locked = locked or (message.get("status") == 503 and time.monotonic() < deadline)
            if not locked:
                await send(message)

        while locked:
            locked, unread = False, list(received)
            try:
                await self.app(dict(scope), receive_again, send_unless_locked)
            except Exception:  # Starlette raises the error again once it has sent the answer.
                if not locked:
                    raise
            if locked:
                await asyncio.sleep(random.uniform(0, 0.2))
