"""The Prefect server that a run starts for itself, and its `main`.

Prefect's own ephemeral server is slower to start, drops task runs, and outlives a killed parent.
The database is kept, so that `shardwright serve` shows earlier runs too.
"""

from __future__ import annotations

import fcntl
import gc
import os
import select
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from shardwright.background import Stopwatch
from shardwright.errors import ShardwrightError
from shardwright.tasks.lifeline import TiedProcess
from shardwright.tasks.local_workers import LOOPBACK

# Creating the database takes tens of seconds on a slow disk.
START_SECONDS = 180
_SERVICES = "PREFECT_SERVER_SERVICES_"
_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    # One at a time, the recorder falls behind a run of many shards.
    f"{_SERVICES}TASK_RUN_RECORDER_BATCH_SIZE": "250",
    f"{_SERVICES}TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # Prefect rounds this down, and spins on 0.
    f"{_SERVICES}EVENT_PERSISTER_BATCH_SIZE": "250",
    f"{_SERVICES}EVENT_PERSISTER_FLUSH_INTERVAL": "0.2",
}
# A short run should not wait a second for the recorder. A task run is three events.
_FOR_FEW_TASKS = {
    f"{_SERVICES}TASK_RUN_RECORDER_BATCH_SIZE": "3",
    f"{_SERVICES}EVENT_PERSISTER_FLUSH_INTERVAL": "0.03",
}
_ONLY_FOR_SERVING = (
    "CANCELLATION_CLEANUP",
    "CLEANUP_RECONCILER",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "REPOSSESSOR",
    "SCHEDULER",
    "TRIGGERS",
)
_ROUTES_OF_A_RUN = (
    "",
    "/admin",
    "/artifacts",
    "/csrf-token",
    "/events",
    "/flow_runs",
    "/flows",
    "/logs",
    "/task_runs",
)


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser().absolute()


def has_prefect_api() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    # Prefect takes seconds to import, in which our server could be booting. So it is asked only
    # where it may know of one.
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or prefect_home() / "profiles.toml"
    marks = {
        profiles: b"PREFECT_API_URL",
        ".env": b"PREFECT_API_URL",
        "prefect.toml": b"url",
        "pyproject.toml": b"tool.prefect",
    }
    mentioned = any(os.path.isfile(file) and mark in Path(file).read_bytes() for file, mark in marks.items())
    if "prefect" not in sys.modules and not mentioned:
        return False
    from shardwright.flows.connection import is_configured

    return is_configured()


class LocalServer:
    """Starts at once and boots in the background. With `ui`, it also runs schedules and automations."""

    def __init__(self, *, ui: bool = False, port: int = 0, few_tasks: bool = False) -> None:
        # Bound here, so that the address is known before the server is up.
        with socket.create_server((LOOPBACK, port)) as listener:
            self._port = listener.getsockname()[1]
            self.url = f"http://{LOOPBACK}:{self._port}"
            self.api_url = f"{self.url}/api"
            folder = prefect_home() / "shardwright"
            settings = _SETTINGS | {
                "PREFECT_API_URL": self.api_url,
                "PREFECT_SERVER_UI_API_URL": "/api",
                "PREFECT_SERVER_UI_ENABLED": str(ui),
                "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
                "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(ui),
                "PREFECT_SERVER_MEMO_STORE_PATH": str(folder / "memo.toml"),
                "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{folder}/prefect.db",
                **{f"{_SERVICES}{service}_ENABLED": str(ui) for service in _ONLY_FOR_SERVING},
                **(_FOR_FEW_TASKS if few_tasks else {}),
            }
            # The user's own settings may name another database, or a password.
            inherited = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
            self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
            self._process = TiedProcess(
                __name__,
                [listener.fileno(), folder, ui],
                output=self._log,
                environment=inherited | {"PREFECT_HOME": str(folder)} | settings,
                pass_fds=[listener.fileno()],
            )

    def check(self) -> None:
        if self._process.exit_status() is not None:
            self._log.seek(0)
            words = self._log.read()[-2000:].decode(errors="replace").strip()
            raise ShardwrightError(
                f"the local Prefect server has ended:\n{words}\nIts files, in {prefect_home()}/shardwright, "
                "hold only the history of runs. Set PREFECT_HOME to keep them elsewhere."
            )

    def wait_until_ready(self, tick: Callable[[], None] = lambda: None) -> None:
        waited = Stopwatch()
        with suppress(ConnectionError), socket.create_connection((LOOPBACK, self._port)) as connection:
            connection.sendall(b"GET /api/health HTTP/1.0\r\n\r\n")
            while not select.select([connection], [], [], 0.1)[0]:
                tick()
                if waited.read() > START_SECONDS:
                    raise ShardwrightError(f"the local Prefect server did not start in {START_SECONDS} s")
            if connection.recv(1):
                return
        time.sleep(0.5)  # Its socket closes a moment before its exit can be seen.
        self.check()

    def close(self) -> None:
        self._process.kill()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _migrate(folder: Path) -> None:
    from prefect import __version__

    from shardwright.flows.prefect_compat import upgrade_database

    marker = folder / "migrated"
    with open(folder / "lock", "w") as lock:
        with suppress(OSError):  # Some network disks have no locks; only two first runs at once need one.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists() and marker.read_text() == __version__ and (folder / "prefect.db").exists():
            return
        if not marker.exists():  # A first start was killed, and its half-made database holds nothing.
            for file in folder.glob("prefect.db*"):
                file.unlink()
        upgrade_database()
        marker.write_text(__version__)


def main(listener: int, folder: Path, *, ui: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)  # Prefect reads settings from the working directory too.
    gc.disable()
    import uvicorn

    from shardwright.flows.locked_database import RetryWhenLocked
    from shardwright.flows.prefect_compat import create_app

    _migrate(folder)
    app = RetryWhenLocked(create_app(None)) if ui else create_app(_ROUTES_OF_A_RUN)
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, log_level="warning", access_log=False)
    uvicorn.Server(config).run([socket.socket(fileno=listener)])


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), ui=sys.argv[3] == str(True))
