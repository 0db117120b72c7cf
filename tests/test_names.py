"""One name means one thing."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    # Resolved, since flows/ and tasks/ are also linked into src/.
    files = {file.resolve() for folder in ("src", "flows", "tasks") for file in (ROOT / folder).rglob("*.py")}
    places = defaultdict(list)
    for file in sorted(files):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{file}:{node.lineno}")
    assert "Dataset" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
