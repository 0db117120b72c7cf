"""The entry point: parse the call, and turn whatever ends it into an exit status."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from shardwright import __version__
from shardwright.cli import cache_commands, job_commands
from shardwright.errors import JobError, ShardwrightError, printable_lines

DONE, FAILED, WRONG_CALL, INTERRUPTED = 0, 1, 2, 130


def make_app() -> App:
    app = App(
        name="shardwright",
        help="Turn raw training data into a validated Arrow cache that training code streams from.",
        version=f"shardwright {__version__}",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for module, group in ((job_commands, "Jobs"), (cache_commands, "Caches")):
        for order, command in enumerate(module.COMMANDS):
            app.command(command, group=group, sort_key=order, version_flags=[])
    return app


def _status_of(arguments: Sequence[str]) -> int:
    try:
        make_app()(arguments or ["--help"], exit_on_error=False, print_error=False)
    except CycloptsError as error:
        return _fail(f"{error}\nSee `shardwright --help`.", WRONG_CALL)
    except ShardwrightError as error:
        return _fail(str(error), WRONG_CALL if isinstance(error, JobError) else FAILED)
    except BrokenPipeError:  # `shardwright head cache | head -1`
        return DONE
    except OSError as error:
        return _fail(str(error), FAILED)
    except (KeyboardInterrupt, SystemExit):  # cyclopts turns Ctrl-C into an exit.
        with suppress(OSError):
            print("interrupted; finished work is kept", file=sys.stderr)
        return INTERRUPTED
    return DONE if arguments else WRONG_CALL


def _fail(message: str, status: int) -> int:
    print(f"error: {printable_lines(message)}", file=sys.stderr)
    return status


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt


def main() -> NoReturn:
    # A shell starts background jobs with SIGINT ignored, and `kill -INT` should stop them all the same.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin when numpy is imported.
    status = _status_of(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            pass
        except OSError as error:
            status = status or _fail(f"cannot write the output: {error}", FAILED)
    # All that matters is written. A library's exit hook could still wait on a frozen server.
    os._exit(status)
