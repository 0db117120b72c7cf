"""Made-up prose that passes the FineWeb rules, and for each reason a text that is dropped for it."""

import random
from string import ascii_lowercase


def words(count, seed=0, length=5):
    rng = random.Random(seed)
    return ["".join(rng.choices(ascii_lowercase, k=length)) for _ in range(count)]


def sentences(count, seed=0):
    """Ten words each, of which two are stop words."""
    return ["{} the {} {} {} and {} {} {} {}.".format(*words(8, f"{seed}/{n}")) for n in range(count)]


def _lines(*parts):
    return "\n".join(line for part in parts for line in part)


def _spread(phrase, times, between):
    """One line, in which other words lie between the copies of the phrase."""
    return " ".join(word for n in range(times) for word in (*phrase, *words(between, n + 1)))


def _duplicated(n):
    """Phrases of n words, twice each, of which the copies are just over the threshold for n."""
    between = round(n * 5 / 12 / (0.205 - n / 100)) - n
    phrases = [words(n, f"phrase {number}") for number in range(10)] * 2
    return " ".join(word for seed, phrase in enumerate(phrases) for word in phrase + words(between, seed))


_GOOD = sentences(10)
GOOD = _lines(_GOOD)
_LONG = " ".join(sentences(4, 1))
EXAMPLES = {
    "empty": "",
    "dup_para_frac": "\n\n".join([GOOD, "Top", "Top", "Top"]),
    "dup_para_char_frac": "\n\n".join([_LONG, *_GOOD[:3], _LONG]),
    "dup_line_frac": _lines(_GOOD, ["Top"] * 6),
    "dup_line_char_frac": _lines([_LONG], _GOOD[:3], [_LONG]),
    "top_2_gram": _spread(words(2), 10, 5),
    "top_3_gram": _spread(words(3), 10, 11),
    "top_4_gram": _spread(words(4), 10, 18),
    **{f"duplicated_{n}_n_grams": _duplicated(n) for n in range(5, 11)},
    "gopher_short_doc": _lines(_GOOD[:4]),
    "gopher_long_doc": " ".join(f"w{n}" for n in range(100_001)),
    "gopher_below_avg_threshold": " ".join(words(80, length=2)),
    "gopher_above_avg_threshold": " ".join(words(80, length=11)),
    "gopher_too_many_hashes": _lines(f"{line} #a{n} #b{n}" for n, line in enumerate(_GOOD)),
    "gopher_too_many_ellipsis": _lines(f"x{n}… y{n}... {line}" for n, line in enumerate(_GOOD)),
    "gopher_too_many_bullets": _lines(f" {'•-'[n % 2]} {line}" for n, line in enumerate(_GOOD)),
    "gopher_too_many_end_ellipsis": _lines(_GOOD[:6], (f"{line}.. " for line in _GOOD[6:])),
    "gopher_below_alpha_threshold": _lines(f"{line} {n} {n}0" for n, line in enumerate(_GOOD)),
    "gopher_enough_stop_words": GOOD.replace(" and ", " And "),
    "lorem_ipsum": _lines(_GOOD, ["Lorem ipsum dolor."]),
    "curly_bracket": _lines(_GOOD, ["Dear {name}, welcome back."]),
    "too_few_sentences": GOOD.replace(".\n", ", ", 6),
    "line_punct_ratio": GOOD.replace(".", "", 9),
    "short_line_ratio": _lines(_GOOD, (" ".join(words(4, n)) + "." for n in range(21))),
    "char_dup_ratio": _lines(sentences(60), sentences(1)),
    "list_ratio": _lines(_GOOD[:1], (" ".join(words(3, n, 10)) + "." * (n < 15) for n in range(100))),
}
