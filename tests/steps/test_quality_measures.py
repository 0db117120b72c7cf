"""The rules' arrays and kernels against spaCy's words, and against the same measures in plain Python."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.steps.quality.settings import RULE_SETS, QualitySettings
from shardwright.steps.quality.texts import Texts

pytestmark = pytest.mark.xdist_group("quality")
LIMITS = QualitySettings().limits


def texts_of(strings):
    # A slice, as a batch's column often is.
    return Texts(pa.array(["before", *strings], pa.large_string())[1:])


def words_of(text):
    letters, lengths = "".join(text.split()), texts_of([text]).words.lengths
    return [letters[stop - length : stop] for length, stop in zip(lengths, np.cumsum(lengths), strict=True)]


def measured(name, strings):
    return RULE_SETS[name].measure(texts_of(strings), LIMITS, np.ones(len(strings), np.bool_))


# As spaCy 3.8 cuts them.
@pytest.mark.parametrize(
    ("text", "words", "sentences"),
    [
        ("Don't e-mail U.S. users and/or pay", "Do n't e - mail U.S. users and/or pay", 1),
        ("$1,000.50... (really)!", "$ 1,000.50 ... ( really ) !", 1),
        (
            "https://example.com/a-b?x=1, or me@example.org.",
            "https://example.com/a-b?x=1 , or me@example.org .",
            1,
        ),
        ("It's 5km, 10% or 3-4 at 9a.m.; 20°C.", "It 's 5 km , 10 % or 3 - 4 at 9 a.m. ; 20 ° C .", 1),
        ("“Mr. Smith's” co-op—well…gonna :)", "“ Mr. Smith 's ” co - op — well … gonna :)", 1),
        ("end.Next a,b", "end . Next a , b", 2),
        ("early/a.m. US$5 +1 +a 2*3 x=y C++ #tag", "early / a.m. US$ 5 +1 + a 2 * 3 x = y C++ # tag", 1),
        (
            "192.168.0.1/a-b 8.8.8.8/a-b naïve 河水。 ©2024",
            "192.168.0.1 / a - b 8.8.8.8/a-b naïve 河水 。 © 2024",
            2,
        ),
        ("One. Two? (Three!) four.  ", "One . Two ? ( Three ! ) four .", 5),
        (
            'He said "no." Then left. e.g. this... and so',
            'He said " no . " Then left . e.g. this ... and so',
            3,
        ),
        ("No. 5.  ! x", "No . 5 . ! x", 4),
    ],
)
def test_words_and_sentences_are_spacys(text, words, sentences):
    assert words_of(text) == words.split()
    assert texts_of([text]).lines.words.sentences().tolist() == [sentences]


def plain_repetition(text):
    found, words = {}, words_of(text)
    for name, items in (("para", re.split(r"\n{2,}", text.strip())), ("line", re.split(r"\n+", text))):
        repeats = [item for at, item in enumerate(items) if item in items[:at]]
        found[f"dup_{name}_frac"] = len(repeats) / len(items)
        found[f"dup_{name}_char_frac"] = len("".join(repeats)) / len(text)
    for n in range(2, 5):
        grams = Counter(" ".join(words[at : at + n]) for at in range(len(words) - n + 1))
        found[f"top_{n}_gram"] = sum(len(gram) * count for gram, count in grams.most_common(1)) / len(text)
    for n in range(5, 11):
        seen, at, covered = set(), 0, 0
        while at + n <= len(words):
            gram = "".join(words[at : at + n])
            covered, at = (covered + len(gram), at + n) if gram in seen else (covered, at + 1)
            seen.add(gram)
        found[f"duplicated_{n}_n_grams"] = covered / len(text)
    return found


def some_texts(*pieces):
    return st.lists(
        st.lists(st.sampled_from(pieces), min_size=1, max_size=60).map("".join), min_size=1, max_size=4
    )


quickly = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@quickly
@given(some_texts("a ", "b ", "ab ", "a b a b ab a ", "é😀 ", "\n", "\n\n", "\r", "\u2028"))
def test_repetition_is_that_of_plain_python(strings):
    found, _ = measured("gopher_repetition", strings)
    for row, text in enumerate(strings):
        expected = plain_repetition(text)
        assert {reason: found[reason][row] for reason in expected} == expected


@quickly
@given(
    some_texts("a b c", "x.", " ", "\xa0", "\x1f", "\n", "\r", "\x85", "\f", "[1]", "[٣]", "[edit]", "[", "]")
)
def test_c4_leaves_the_lines_and_counts_the_words_of_plain_python(strings):
    _, cleaned = measured("c4", strings)
    for row, text in enumerate(strings):
        lines = [line.strip() for line in text.splitlines() if len(line.split()) >= 3]
        expected = re.sub(r"\[(\d*|edit)\]", "", "\n".join(lines)).strip()
        assert (cleaned.strings[row].as_py(), cleaned.word_counts[row]) == (expected, len(words_of(expected)))


@quickly
@given(st.lists(st.text(max_size=30), min_size=1, max_size=4))
def test_any_text_has_pythons_lines_and_loses_no_character_to_its_words(strings):
    texts = texts_of(strings)
    lines = [line.strip() for text in strings for line in text.splitlines()]
    assert texts.stripped_lines.strings.to_pylist() == lines
    assert texts.words.total(texts.words.lengths).tolist() == [len("".join(text.split())) for text in strings]
