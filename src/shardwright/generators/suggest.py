"""A first job file for a generator."""

from __future__ import annotations

import json
from pathlib import Path

from shardwright.steps.user.code import UserCode


def names_a_generator(source: str) -> bool:
    file, _, name = source.rpartition(":")
    return file.endswith(".py") and name.isidentifier()


def suggest_generator_job(reference: str, output: str, written_as: str) -> str:
    """The generator is not called, since only the user knows its arguments."""
    UserCode(reference, Path.cwd()).check()
    return f"""\
source:
  generator: {json.dumps(written_as)}
  # To run it in parallel, list shards. It is called once for each, with that item as its first argument.
  # shards: [0, 1, 2, 3]
  # fn_kwargs: {{limit: 1000}}
  # What it reads is not watched. Change this to call it again:
  version: 1

# Steps run in order. Uncomment `steps:` and those that you want.
# steps:
#   - split: {{validation: 0.01}}

output: {json.dumps(output)}
"""
