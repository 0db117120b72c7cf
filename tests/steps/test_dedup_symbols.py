import pyarrow as pa
import pytest

from shardwright.steps.dedup.minhash import sign
from support.steps import spaced, through

STORY = spaced(range(40))


def agreement(*texts):
    one, other = sign(pa.array(texts), lambda: None)
    return (one == other).mean()


@pytest.mark.parametrize(
    "texts",
    [
        ("What is 12 + 4?", "What is 12 - 4?"),
        (f"{STORY}. What is 12*4?", f"{STORY}. What is 12/4?"),
        ("Is x < y?", "Is x > y?"),
        ("if a == b", "if a != b"),
        ("Simplify x-y", "Simplify x y"),
        ("Round -5 up", "Round 5 up"),
        ("Plot (-3, 3)", "Plot (3, -3)"),
        ("(1 + 2) * 3", "1 + (2 * 3)"),
        ("Write 1.500 in words", "Write 1,500 in words"),
        ("Double .5", "Double 5"),
        ("What is 5!", "What is 5"),
        ("return !done", "return done"),
        ("Hello world in C++", "Hello world in C#"),
        ("It costs $5", "It costs 5%"),
        ("I passed :)", "I passed :("),
        ("12－4等于几", "12＊4等于几"),
    ],
)
def test_short_texts_that_differ_in_a_symbol_are_no_copies(texts):
    assert agreement(*texts) < 0.5


@pytest.mark.parametrize(
    "texts",
    [
        ("What is 12 + 4?", "what is 12+4"),
        ("Hello, world! It's “me”.", 'hello world... it\'s "me"'),
        ("A well-known e-mail", "a well known e mail"),
        ("12 – 4", "12 - 4"),
        (f"# {STORY} (a + b) {STORY}", f"{STORY} a - b {STORY}"),
    ],
)
def test_spacing_punctuation_and_a_long_texts_symbols_do_not_count(texts):
    assert agreement(*texts) == 1


def test_symbols_of_one_text_do_not_reach_the_next():
    texts = pa.array(["1 + 2", "", "+", f"{STORY} * {STORY}", "é - 3"])
    alone = [sign(texts.slice(row, 1), lambda: None)[0].tolist() for row in range(5)]
    assert sign(texts, lambda: None).tolist() == alone


def test_each_sum_stays_once(tmp_path):
    sums = [{"text": f"What is 12 {sign} 4?"} for sign in "+-*/"]
    assert through(tmp_path, [*sums, {"text": "what is 12-4"}], {"dedup": {"method": "near"}}) == sums
