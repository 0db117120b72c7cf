"""Write steps/quality/english.json: which characters and short strings the peers' English rules treat apart.

Run it with a Python that has spacy and datatrove. Other content means other rows, so raise
`RULES_VERSION` in steps/quality/step.py if the file changes.
"""

import json
import re
import sys
import unicodedata
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import spacy
from datatrove.utils.text import PUNCTUATION_SET, TERMINAL_PUNCTUATION
from spacy.attrs import ORTH
from spacy.lang import char_classes
from spacy.pipeline import Sentencizer

TABLE = Path(__file__).parents[2] / "src/shardwright/steps/quality/english.json"
tokenizer = spacy.blank("en").tokenizer


def ranges(test):
    """The code points that pass, as `41-5a 61-7a`."""
    found = []
    for passes, run in groupby(range(sys.maxunicode + 1), lambda point: bool(test(chr(point)))):
        if passes:
            points = list(run)
            found.append(f"{points[0]:x}-{points[-1]:x}")
    return " ".join(found)


def among(members):
    return re.compile(f"[{members}]").match


CLASSES = {
    "space": str.isspace,
    "letter": str.isalpha,
    "alpha": among(char_classes.ALPHA),
    "lower": among(char_classes.ALPHA_LOWER),
    "upper": among(char_classes.ALPHA_UPPER),
    "quote": among(char_classes.CONCAT_QUOTES),
    "prefix": lambda character: tokenizer.find_prefix(character + "1"),
    "suffix": tokenizer.find_suffix,
    "infix": tokenizer.find_infix,
    "before_period": lambda character: tokenizer.find_suffix(character + ".") == 1,
    "punctuation": lambda character: unicodedata.category(character)[0] == "P",
    "sentence_mark": set(Sentencizer.default_punct_chars).__contains__,
    "terminal_mark": TERMINAL_PUNCTUATION.__contains__,
    "content": lambda character: character not in PUNCTUATION_SET,
}
units = {unit.replace("\\", "") for unit in char_classes.LIST_UNITS + char_classes.LIST_CURRENCY}
exceptions = [[word[ORTH] for word in words] for text, words in tokenizer.rules.items() if not text.isspace()]
table = {
    "about": (
        f"Made by tests/steps/make_english_table.py from spaCy {version('spacy')} (MIT, ExplosionAI GmbH), "
        f"datatrove {version('datatrove')} (Apache-2.0) and Unicode {unicodedata.unidata_version}."
    ),
    "classes": {name: ranges(test) for name, test in CLASSES.items()},
    "after_number": " ".join(sorted({*units, "+"})),
    "exceptions": "\t".join(sorted(" ".join(words) for words in exceptions)),
}
TABLE.write_text(json.dumps(table, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
