"""A user's folder with data, step code and a job file, and the command run in it."""

import json
import os
import subprocess
import sys
import textwrap
import uuid
from contextlib import suppress

import psutil
import yaml

from support.jobs import rows_of, write_jsonl
from support.services import wait_for

# For step code: `once("x")` is true the first time only, across processes.
STEP_PRELUDE = """\
import os, pathlib, signal, time
HERE = pathlib.Path(__file__).parent
def once(name):
    try:
        (HERE / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"
        self._mark = uuid.uuid4().hex

    def data(self, files=3, rows=10):
        """Writes data/0.jsonl and so on, with ids that count up, and returns the rows."""
        every = [{"id": n, "text": f"row {n}"} for n in range(files * rows)]
        for number in range(files):
            write_jsonl(self.folder / f"data/{number}.jsonl", every[number * rows : (number + 1) * rows])
        return every

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def code(self, text):
        return self.write("steps.py", STEP_PRELUDE + textwrap.dedent(text))

    def job(self, *steps, **keys):
        """The job as a dict. It is also written to job.yaml."""
        job = {"source": "data", "output": "cache", "steps": list(steps), **keys}
        self.write("job.yaml", yaml.safe_dump(job, sort_keys=False))
        return job

    def mapping(self, code, batched=False, **keys):
        """A job that maps with the function `step` of `code`."""
        self.code(code)
        return self.job({"map": {"fn": "steps.py:step", "batched": batched}}, **keys)

    def rows(self, **options):
        return rows_of(self.cache, **options)

    def start(self, *arguments, program=("-m", "shardwright"), **options):
        self.log = self.folder / f"stderr-{uuid.uuid4().hex[:6]}.log"
        with self.log.open("w") as log:
            return subprocess.Popen(
                [sys.executable, *program, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | {"TEST_MARK": self._mark},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **options,
            )

    def finish(self, process, status=0):
        try:
            out = process.communicate(timeout=200)[0]
        finally:
            process.kill()
        done = subprocess.CompletedProcess(process.args, process.returncode, out, self.log.read_text())
        assert done.returncode == status, done.stderr
        return done

    def cli(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def json_lines(self, *arguments):
        return [json.loads(line) for line in self.cli(*arguments, "--json").stdout.splitlines()]

    def processes(self, module=""):
        """The live processes that stem from this project's commands."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self._mark and module in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def wait_for_file(self, name):
        wait_for((self.folder / name).exists)

    def assert_no_orphans(self):
        wait_for(lambda: not self.processes(), 10)
