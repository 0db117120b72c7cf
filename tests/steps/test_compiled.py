"""Processes that share an installation compile a kernel once."""

import subprocess
import sys
from contextlib import ExitStack
from functools import cache

KERNEL = """
from shardwright.steps.compiled import kernel

@kernel("i8(i8)")
def double(number):
    return 2 * number
"""
# Its first tick comes while it waits for another, or else while it compiles. It stays there until it is told.
LOADER = """
import sys
from functools import cache
from shardwright.steps.compiled import load_kernels

load_kernels("toy_kernel", cache(lambda: (print("ticked", flush=True), sys.stdin.readline())))
from toy_kernel import double
print(double(21), "loaded" if double.stats.cache_hits else "compiled")
"""


def test_second_process_waits_for_the_one_that_compiles_and_loads_its_code(tmp_path, monkeypatch):
    from shardwright.steps.compiled import load_kernels

    (tmp_path / "toy_kernel.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}

    @cache
    def second():
        process = stack.enter_context(subprocess.Popen([sys.executable, "-c", LOADER], **pipes))
        assert process.stdout.readline() == "ticked\n"
        return process

    with ExitStack() as stack:
        # The first tick starts it, in the middle of compiling.
        load_kernels("toy_kernel", second)
        assert second.cache_info().currsize
        assert second().communicate("\n")[0] == "42 loaded\n"
