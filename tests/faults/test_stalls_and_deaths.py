"""Real processes that hang or die, on the shared cluster."""

import pytest

import shardwright as sw

HANGS = {
    "sleep": "time.sleep(1000)",
    "blocked read": "os.read(os.pipe()[0], 1)",
    "regex that holds the GIL": "__import__('re').match('(a+)+$', 'a' * 60 + 'b')",
    "frozen process": "os.kill(os.getpid(), signal.SIGSTOP)",
}
DEATHS = {
    "SIGKILL": "os.kill(os.getpid(), signal.SIGKILL)",
    "SIGSEGV": "__import__('ctypes').string_at(0)",
    "exited with status 3": "os._exit(3)",
    "memory_limit": "hog = b'x' * 900_000_000; time.sleep(1000)",
}
LIMITS = {"stall_timeout": 3, "memory_limit": "600MB"}


def on_row(project, action, when="True", batched=False, row=14):
    found = f"{row} in rows['id']" if batched else f"rows['id'] == {row}"
    return project.mapping(f"def step(rows):\n    if {found} and {when}:\n        {action}", batched)


@pytest.mark.parametrize("fault", [*HANGS, *DEATHS])
def test_fault_costs_one_attempt_and_no_row(project, run_on_cluster, capsys, fault):
    rows = project.data()
    run_on_cluster(on_row(project, (HANGS | DEATHS)[fault], "once('struck')"), retries=1, **LIMITS)
    assert project.rows() == rows
    [retry] = [line for line in capsys.readouterr().err.splitlines() if "retrying" in line]
    assert "data/1.jsonl, line 5" in retry
    assert (fault if fault in DEATHS else "stalled") in retry


def test_row_that_always_hangs_is_named_with_its_stack_after_a_warning(project, run_on_cluster, capsys):
    project.data(1, 30)
    with pytest.raises(sw.ShardwrightError) as caught:
        run_on_cluster(
            on_row(project, HANGS["regex that holds the GIL"]), retries=0, shard_size=200, **LIMITS
        )
    assert str(caught.value).startswith("data/0.jsonl, line 15: stalled")
    assert "in step\n    __import__('re').match" in str(caught.value)
    assert "no progress for" in capsys.readouterr().err
    assert not (project.cache / "manifest.json").exists()


def test_slow_work_that_moves_is_left_alone(project, run_on_cluster):
    rows = project.data(1, 12)
    run_on_cluster(project.mapping("def step(row): time.sleep(0.5)"), retries=0, **LIMITS)
    assert project.rows() == rows


def test_timeout_stops_work_that_moves(project, run_on_cluster):
    project.data(1, 10_000)
    with pytest.raises(sw.ShardwrightError, match=r"timed out after 3 s \(run.timeout\)"):
        run_on_cluster(project.mapping("def step(row): time.sleep(0.1)"), retries=0, timeout=3)


@pytest.mark.parametrize(
    ("action", "batched"), [(HANGS["sleep"], False), (DEATHS["SIGSEGV"], False), (DEATHS["SIGSEGV"], True)]
)
def test_row_that_hangs_or_crashes_every_time_is_set_aside(project, run_on_cluster, action, batched):
    rows = project.data()
    result = run_on_cluster(on_row(project, action, batched=batched), retries=1, on_bad_row="skip", **LIMITS)
    assert (project.rows(), result.rows_rejected) == (rows[:14] + rows[15:], 1)
    [reject] = project.json_lines("rejects", "cache")
    assert (reject["file"], reject["line"], reject["raw"]) == (
        "data/1.jsonl",
        5,
        '{"id": 14, "text": "row 14"}',
    )


def test_batch_that_hangs_fails_even_a_skipping_run(project, run_on_cluster):
    project.data()
    with pytest.raises(sw.ShardwrightError, match=r"data/1\.jsonl, lines 1 to 10: stalled"):
        run_on_cluster(on_row(project, HANGS["sleep"], batched=True), retries=0, on_bad_row="skip", **LIMITS)


def test_exception_that_passes_is_retried(project, run_on_cluster):
    rows = project.data()
    run_on_cluster(on_row(project, "raise ConnectionError", "once('struck')", batched=True))
    assert project.rows() == rows


def test_malformed_line_is_not_retried(project, run_on_cluster, capsys):
    project.write("data/a.jsonl", '{"id": 1}\n{oops\n')
    with pytest.raises(sw.ShardwrightError, match=r"data/a\.jsonl, line 2"):
        run_on_cluster(project.job())
    assert "retrying" not in capsys.readouterr().err


def test_death_in_a_group_of_small_files_redoes_only_its_own(project, run_on_cluster):
    rows = project.data(300, 1)
    code = """
        def step(row):
            if row["id"] % 100 == 57 and once(f"died-{row['id']}"):
                os._exit(1)
            assert once(f"called-{row['id']}")
    """
    run_on_cluster(project.mapping(code), retries=1)
    assert project.rows() == sorted(rows, key=lambda row: f"{row['id']}.jsonl")


def test_module_loaded_by_a_path_trick_is_part_of_the_key(project, run_on_cluster):
    project.data(1, 1)
    code = """
        import sys
        sys.path.insert(0, str(HERE / "lib"))
        import hidden
        def step(row): return {"v": hidden.V}
    """
    for value in ("a", "bb"):
        project.write("lib/hidden.py", f"V = {value!r}")
        run_on_cluster(project.mapping(code))
        assert project.rows()[0]["v"] == value
    assert run_on_cluster(project.mapping(code)).flow_run_id is None
