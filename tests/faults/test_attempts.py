import pickle

from shardwright.shard.heartbeat import STARTING, Position
from shardwright.tasks.attempts import Attempts
from shardwright.tasks.messages import AttemptLimits, Ended, PackedTask


def attempts_of(retries, on_bad_row="fail"):
    task = PackedTask(b"", "a.jsonl", "", {STARTING: "starting"})
    return Attempts(task, AttemptLimits(60, 60, None, retries, on_bad_row == "skip"))


def died_on(row):
    return Ended("died", "killed", Position(phase=0, row=row, size=1, line=row + 1, last_line=row + 1))


def test_retries_back_off():
    attempts, waits = attempts_of(retries=3), []
    while attempts.outcome(died_on(0)) is None:
        waits.append(attempts.backoff)
    assert waits == [0.5, 1, 2]


def test_kills_at_random_rows_condemn_none_and_do_not_go_on_for_ever():
    attempts = attempts_of(on_bad_row="skip", retries=2)
    assert [attempts.outcome(died_on(row)) is None for row in (3, 8, 1, 5)] == [True, True, True, False]
    assert "aside" not in attempts.reason


def test_step_that_crashes_on_every_row_ends_the_search():
    attempts = attempts_of(on_bad_row="skip", retries=1)
    final = next(error for row in range(100) for _ in range(2) if (error := attempts.outcome(died_on(row))))
    assert pickle.loads(final).line == 5
