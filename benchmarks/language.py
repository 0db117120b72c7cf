"""How often the `language` step is right on XCOPA: `language.py CLONE`.

CLONE is a checkout of github.com/cambridgeltl/xcopa (Ponti et al., 2020). A text is an example's premise
and its two choices, about 15 words. The single sentences show what shorter texts cost.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import shardwright as sw

FIELDS = ("premise", "choice1", "choice2")


def examples(clone: Path) -> list[dict[str, str]]:
    rows = []
    for file in sorted(clone.glob("data/*/*.jsonl")):
        for line in file.read_text("utf-8").splitlines():
            sentences = [json.loads(line)[field] for field in FIELDS]
            rows.append({"unit": "example", "label": file.parent.name, "text": " ".join(sentences)})
            rows += [{"unit": "sentence", "label": file.parent.name, "text": text} for text in sentences]
    return rows


def main(clone: Path) -> None:
    if not (rows := examples(clone)):
        raise SystemExit(f"{clone} has no data/*/*.jsonl")
    with tempfile.TemporaryDirectory() as output:
        sw.run({"source": rows, "steps": ["language"], "output": output, "run": {"direct": True}})
        found = list(sw.open_dataset(output))
    total, right = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for row in found:
        for label in (row["label"], "all"):
            total[label, row["unit"]] += 1
            right[label, row["unit"]] += row["language"] == row["label"]
    print("| language | examples | right | single sentences right |\n|---|---|---|---|")
    for label in [*sorted({row["label"] for row in rows}), "all"]:
        shares = [f"{right[label, unit] / total[label, unit]:.2%}" for unit in ("example", "sentence")]
        print(f"| {label} | {total[label, 'example']:,} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
