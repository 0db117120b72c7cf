"""The `quality` step in a job. The expected reasons and texts are datatrove 0.10's."""

import random
import sys
import tracemalloc

import pyarrow as pa
import pytest

from shardwright.cache.findings import read_findings
from shardwright.cache.store import open_store
from shardwright.errors import JobError, ShardwrightError
from shardwright.job.loading import load_job
from shardwright.steps.quality.rules import QualityRule, RuleSet
from shardwright.steps.quality.settings import RULE_SETS
from shardwright.steps.quality.texts import Texts
from shardwright.steps.quality.verdicts import judge
from support.jobs import build, rows_of
from support.steps import job_of, through
from support.web_text import EXAMPLES, GOOD, sentences

pytestmark = pytest.mark.xdist_group("quality")


def judged(folder, texts, **settings):
    rows = through(folder, [{"text": text} for text in texts], {"quality": {"drop": False, **settings}})
    return [(row["quality_reason"], row["text"]) for row in rows]


def reasons(folder, texts, **settings):
    return [reason for reason, _ in judged(folder, texts, **settings)]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    return dict(zip(EXAMPLES, judged(tmp_path_factory.mktemp("all"), EXAMPLES.values()), strict=True))


@pytest.mark.parametrize("reason", {rule.reason: 0 for each in RULE_SETS.values() for rule in each.rules})
def test_each_reason_is_given_and_leaves_the_text_as_it_came(verdicts, reason):
    assert verdicts[reason] == (reason, EXAMPLES[reason])


def test_rows_that_stay_lose_only_the_lines_that_c4_removes(tmp_path):
    lines = sentences(8)
    text = "\r\n".join(
        [
            "Home page",
            f"  {lines[0]}[12] ",
            "Please turn on JavaScript {now}.",
            f"[edit] {lines[1]}[citation needed][][a]",
            "See our Privacy Policy for more.",
            "",
            f"Here it is: {'ab' * 501}",
            *sentences(60)[10:],
        ]
    )
    rows = [{"id": 0, "text": "Too short."}, {"id": 1, "text": text}, {"id": 2, "text": None}]
    kept = "\n".join([lines[0], f" {lines[1]}[a]", *sentences(60)[10:]])
    assert through(tmp_path, rows, {"quality": "fineweb"}) == [{"id": 1, "text": kept}]


def test_first_offending_line_decides_between_lorem_ipsum_and_curly_bracket(tmp_path):
    lorem, curly = "Lorem Ipsum dolor sit", "if (a) { b }"
    texts = [
        f"{lorem}\n{curly}",
        f"{curly}\n{lorem}",
        f"{curly} {lorem}",
        f"{lorem} javascript",
        "lorem ipsum",
    ]
    assert reasons(tmp_path / "a", texts, rules="c4") == [
        *("lorem_ipsum", "curly_bracket", "lorem_ipsum", "lorem_ipsum", "too_few_sentences")
    ]
    assert reasons(tmp_path / "b", texts[1:2], rules="c4", thresholds={"curly_bracket": False}) == [
        "lorem_ipsum"
    ]


def test_thresholds_move_and_a_value_on_one_passes(tmp_path):
    texts = [" ".join(GOOD.split()[:count]) for count in (29, 30, 40, 41)]
    limits = {"gopher_short_doc": 30, "gopher_long_doc": 40}
    assert reasons(tmp_path, texts, rules=["gopher_quality"], thresholds=limits) == [
        *("gopher_short_doc", None, None, "gopher_long_doc")
    ]


def test_options_change_which_lines_stay(tmp_path):
    lines = [
        "Yes.",
        "No end here",
        "Wait for it...",
        "We use cookies.",
        "Try JavaScript!",
        "Extraordinarily so.",
    ]
    options = {"min_words_per_line": 1, "max_word_length": 11, "too_few_sentences": False}
    options |= {"filter_no_terminal_punct": True, "filter_javascript": False, "filter_policy": False}
    assert judged(tmp_path, ["\n".join(lines)], rules="c4", thresholds=options) == [
        (None, "Yes.\nWe use cookies.\nTry JavaScript!")
    ]


def test_null_and_blank_texts_are_empty_and_stay_what_they_were(tmp_path):
    assert judged(tmp_path / "a", [None, " \n"], rules="fineweb_quality") == [
        ("empty", None),
        ("empty", " \n"),
    ]
    assert judged(tmp_path / "b", [None]) == [("empty", None)]


def test_verdict_does_not_depend_on_the_other_rows(tmp_path, verdicts, monkeypatch):
    names = random.Random(0).choices([name for name in EXAMPLES if name != "gopher_long_doc"], k=40)
    monkeypatch.setattr("shardwright.steps.quality.step._CHUNK_BYTES", 3000)
    found = judged(tmp_path, [text for name in names for text in (EXAMPLES[name], GOOD)])
    assert found == [verdict for name in names for verdict in (verdicts[name], (None, GOOD))]


def test_report_has_reasons_samples_and_the_measures_of_the_texts_that_reach_each_rule(tmp_path):
    texts = [GOOD, EXAMPLES["dup_line_frac"], EXAMPLES["gopher_short_doc"], GOOD + "\nGo to the {map}."]
    step = {"quality": {"thresholds": {"gopher_short_doc": 45, "curly_bracket": False}}}
    result = build(job_of(tmp_path, [[{"text": text} for text in texts]], [step]))
    assert result.report.steps[0].reasons == {"dup_line_frac": 1, "gopher_short_doc": 1}
    [found] = read_findings(open_store(result.output), result._manifest)
    [sampled] = found.samples["gopher_short_doc"]
    assert (sampled.line, sampled.detail) == (3, "words, without punctuation: 40")
    histograms = {histogram.name: histogram for histogram in found.histograms}
    assert len(histograms) == sum(len(rule_set.rules) for rule_set in RULE_SETS.values())
    short, repeats = histograms["gopher_short_doc"], histograms["dup_line_frac"]
    assert (short.minimum, sum(short.counts), sum(short.counts[: short.edges.index(45) + 1])) == (45, 3, 1)
    assert (repeats.maximum, sum(repeats.counts[repeats.edges.index(0.3) + 1 :])) == (0.3, 1)
    assert histograms["curly_bracket"].maximum is None


def test_arrays_do_not_grow_with_the_batch(tmp_path, verdicts, monkeypatch):
    monkeypatch.setattr("shardwright.steps.quality.step._CHUNK_BYTES", 200_000)
    peaks = []
    for count in (100, 500):
        job = job_of(tmp_path / str(count), [pa.table({"text": [GOOD * 4] * count})], [{"quality": "c4"}])
        tracemalloc.start()
        build(job)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_new_set_of_rules_needs_only_its_measure():
    def measure(texts, limits, passing):
        return {"shouting": texts.count("!")}, texts

    rules = RuleSet([QualityRule("shouting", "above", 1, "exclamation marks")], measure)
    found = judge(Texts(pa.array(["Hi!", "Hi!!"], pa.large_string())), [rules], {"shouting": 1})
    assert (found.reasons.to_pylist(), found.explain(1)) == ([None, "shouting"], "exclamation marks: 2")


def test_spelling_out_the_defaults_builds_nothing_again(tmp_path):
    job = job_of(tmp_path, [[{"text": GOOD}]], [{"quality": "fineweb"}])
    build(job)
    settings = {"rules": list(RULE_SETS), "thresholds": {"gopher_short_doc": 50, "max_word_length": 1000}}
    assert build(job | {"steps": [{"quality": settings}]}).shards["built"] == 0


def test_another_threshold_builds_again(tmp_path):
    job = job_of(tmp_path, [[{"body": GOOD}, {"body": GOOD + "\nSee the {map} here."}]])
    for thresholds, rows in (({}, 1), ({"curly_bracket": 1}, 2)):
        result = build(job | {"steps": [{"quality": {"column": "body", "thresholds": thresholds}}]})
        assert len(rows_of(result.output)) == rows


@pytest.mark.parametrize(
    ("other", "count", "is_noted"),
    [
        ("Der Fluss stieg über Nacht, und am Morgen war die alte Brücke gesperrt.", 3, True),
        ("河水一夜之间上涨，早上那座老桥已经封闭了。", 3, True),
        ("Der Fluss stieg über Nacht, und am Morgen war die alte Brücke gesperrt.", 1, False),
    ],
)
def test_note_when_most_text_is_not_english(tmp_path, other, count, is_noted):
    rows = [{"text": text} for text in [GOOD, GOOD, *[other] * count]]
    result = build(job_of(tmp_path, [rows], [{"quality": "fineweb"}]))
    assert any("60% of the texts do not look like English" in note for note in result.notes) == is_noted
    assert bool(result.notes) == is_noted


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("gopher", "gopher_quality"),
        ({"rules": []}, "rules"),
        ({"thresholds": {"dup_line_fraq": 0.5}}, "dup_line_frac"),
        ({"thresholds": {"dup_line_frac": 30}}, "dup_line_frac.* 1"),
        ({"thresholds": {"lorem_ipsum": True}}, "false to turn the rule off"),
        ({"rules": "c4", "thresholds": {"list_ratio": 0.5}}, "unless rules has fineweb_quality"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(JobError, match=message):
        load_job(job_of(tmp_path, [], [{"quality": settings}]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": 3}, "'text' holds int64, not text"),
        ({"texts": "a"}, "Did you mean 'texts'"),
        ({"text": "a", "quality_reason": "b"}, "'quality_reason' already"),
    ],
)
def test_wrong_columns_are_refused(tmp_path, row, message):
    with pytest.raises(ShardwrightError, match=message):
        through(tmp_path, [row], {"quality": {"drop": False}})


def test_dictionary_column(tmp_path):
    table = pa.table({"text": pa.array([GOOD, "Too short.", GOOD]).dictionary_encode()})
    assert through(tmp_path, table, {"quality": "fineweb"}) == [{"text": GOOD}] * 2


def test_missing_numba_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(JobError, match=r"shardwright\[web\]"):
        through(tmp_path, [{"text": GOOD}], {"quality": "fineweb"})
