"""Print the share of planted copies that near dedup removes, for the table in docs/steps.md.

PYTHONPATH=tests python tests/steps/measure_recall.py
"""

import tempfile
from pathlib import Path

from support.jobs import build
from support.steps import job_of, planted_pairs, spaced, unspaced

PAIRS = 1000
KINDS = {
    "30 to 100 words": (spaced, (30, 100)),
    "100 to 600 words": (spaced, (100, 600)),
    "100 to 600 Chinese characters": (unspaced, (100, 600)),
}


def share_removed(pairs, spell):
    files = [[{"text": spell(words)} for words in side] for side in zip(*pairs, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        return 2 - build(job_of(Path(folder), files, [{"dedup": {"method": "near"}}])).rows / PAIRS


if __name__ == "__main__":
    print("| similarity |", " | ".join(KINDS), "|")
    for low in (0.55, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9):
        shares = [
            share_removed(planted_pairs(PAIRS, low, low + 0.05, lengths), spell)
            for spell, lengths in KINDS.values()
        ]
        print(f"| {low:.2f} to {low + 0.05:.2f} |", " | ".join(f"{share:.1%}" for share in shares), "|")
