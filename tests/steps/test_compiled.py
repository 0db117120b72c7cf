"""Processes that share an installation compile a kernel once."""

import subprocess
import sys

KERNEL = """
from shardwright.steps.compiled import kernel

@kernel("i8(i8)")
def double(number):
    return 2 * number
"""
# Its first tick comes while it compiles, or while it waits for another. It stays there until it is told.
LOADER = """
import sys
from functools import cache
from shardwright.steps.compiled import load_kernels

load_kernels("toy_kernel", cache(lambda: (print("ticked", flush=True), sys.stdin.readline())))
from toy_kernel import double
print(double(21), "loaded" if double.stats.cache_hits else "compiled")
"""


def test_second_process_waits_for_the_one_that_compiles_and_loads_its_code(tmp_path):
    (tmp_path / "toy_kernel.py").write_text(KERNEL)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen([sys.executable, "-c", LOADER], **pipes) as first:
        assert first.stdout.readline() == "ticked\n"
        with subprocess.Popen([sys.executable, "-c", LOADER], **pipes) as second:
            assert second.stdout.readline() == "ticked\n"
            assert first.communicate("\n")[0] == "42 compiled\n"
            assert second.communicate("\n")[0] == "42 loaded\n"
