"""Follows the recipe for a new format in a copy of the package, and builds with that copy."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shardwright
from support.jobs import build, write_jsonl
from support.sources import write

TOY = r'''
import numpy as np

from shardwright.errors import BadRow
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.formats.base import Format, cut_by_bytes
from shardwright.sources.io.lines import read_lines


class Pairs(Format):
    """A row on each line, such as `@key=value`."""

    endings = ("pairs",)

    def recognises(self, head, named):
        return named is None and head.startswith(b"@")

    def cut(self, content, scan, shard_size):
        return cut_by_bytes(scan.piece.file, shard_size) if content.as_stored else []

    def read(self, content, scan):
        for lines in read_lines(content.piece_chunks(scan), scan):
            for number, line in enumerate(lines.data.decode().splitlines(), lines.first):
                key, found, value = line[1:].partition(scan.source.options.separator)
                if found:
                    yield SourceBlock({"key": [key], "value": [value]}, np.array([number]))
                else:
                    scan.bad_row(BadRow("the line is no pair", number, line))


class Sizes(Format):
    """A row for each file, with its size as stored."""

    is_opaque = True

    def read(self, content, scan):
        scan.lines += 1
        yield SourceBlock({"size": [sum(map(len, content.chunks))]}, np.array([1]))
'''
RUN = """
import json, sys
from shardwright.errors import ShardwrightError
from shardwright.job.json_schema import job_json_schema
from support.jobs import build, rows_of

outcomes = {"schema": job_json_schema()["$defs"]}
for name, job in json.loads(sys.argv[1]).items():
    try:
        result = build({"output": f"cache/{name}"} | job)
        outcomes[name] = {"rows": rows_of(f"cache/{name}"), "shards_built": result.shards["built"]}
    except ShardwrightError as error:
        outcomes[name] = str(error)
print(json.dumps(outcomes))
"""
JOBS = {
    "folder": {"source": "folder"},
    "unnamed": {"source": "unnamed"},
    "cut": {"source": {"paths": "long.pairs", "origin": True}, "run": {"shard_size": 100}},
    "option": {"source": {"paths": "colon.txt", "format": "pairs", "options": {"separator": ":"}}},
    "bad": {"source": "bad.pairs"},
    "misspelt": {"source": {"paths": "folder", "format": "pair"}},
    "opaque": {"source": {"paths": "folder/b.pairs.gz", "format": "sizes"}},
    "earlier": {"source": "earlier.jsonl"},
}
COMPRESSED = gzip.compress(b"@b=2\n")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    package = shutil.copytree(Path(shardwright.__file__).parent, root / "src/shardwright")
    write(package / "sources/formats/toy.py", TOY)
    registry = (package / "job/source.py").read_text()
    for after, line in (
        ('    "text": "text:Text",\n', '    "pairs": "toy:Pairs",\n    "sizes": "toy:Sizes",\n'),
        ('    """Text: what makes one row."""\n', '    separator: str = "="\n'),
    ):
        registry = registry.replace(after, after + line)
    write(package / "job/source.py", registry)

    write(root / "folder/a.pairs", "@a=1\n")
    write(root / "folder/b.pairs.gz", COMPRESSED)
    write(root / "folder/notes.txt", "not data\n")
    write(root / "unnamed", "@a=1\n")
    write(root / "long.pairs", "".join(f"@k{n:02}=value\n" for n in range(30)))
    write(root / "colon.txt", "@a=b:1\n")
    write(root / "bad.pairs", "@a=1\n@b\n")
    write_jsonl(root / "earlier.jsonl", [{"n": 1}])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        build(JOBS["earlier"] | {"output": "cache/earlier"})

    path = os.pathsep.join([str(root / "src"), str(Path(__file__).parents[1])])
    command = [sys.executable, "-c", RUN, json.dumps(JOBS)]
    return json.loads(subprocess.check_output(command, cwd=root, env=os.environ | {"PYTHONPATH": path}))


def test_new_format_is_found_by_its_ending_and_by_its_first_bytes(outcomes):
    assert outcomes["folder"]["rows"] == [{"key": "a", "value": "1"}, {"key": "b", "value": "2"}]
    assert outcomes["unnamed"]["rows"] == [{"key": "a", "value": "1"}]


def test_new_format_is_cut_into_shards_and_keeps_its_line_numbers(outcomes):
    assert outcomes["cut"]["shards_built"] == 4
    assert [(row["key"], row["_line"]) for row in outcomes["cut"]["rows"]] == [
        (f"k{n:02}", n + 1) for n in range(30)
    ]


def test_new_formats_bad_row_is_named_by_file_and_line(outcomes):
    assert "bad.pairs, line 2: the line is no pair" in outcomes["bad"]


def test_job_file_and_its_schema_know_the_new_format_and_option(outcomes):
    assert outcomes["option"]["rows"] == [{"key": "a=b", "value": "1"}]
    assert "Did you mean 'pairs'?" in outcomes["misspelt"]
    assert '"pairs"' in json.dumps(outcomes["schema"]["Source"]["properties"]["format"])
    assert "separator" in outcomes["schema"]["SourceOptions"]["properties"]


def test_opaque_format_gets_the_bytes_as_stored(outcomes):
    assert outcomes["opaque"]["rows"] == [{"size": len(COMPRESSED)}]


def test_new_option_makes_no_earlier_cache_stale(outcomes):
    assert outcomes["earlier"] == {"rows": [{"n": 1}], "shards_built": 0}
