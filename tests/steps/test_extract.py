import sys

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import JobError, ShardwrightError
from shardwright.steps.extract.markup_kernel import _SLOTS, _measure, measure_markup
from support.jobs import build, rows_of
from support.steps import job_of, through

FIRST = "The ferry leaves at seven, and the café by the pier opens an hour before it does. " * 3 + "Be early."
SECOND = (
    "Tickets & maps are sold on board, where a guide tells of the island's lighthouse. " * 3 + "Bring cash."
)
PAGE = f"""<!doctype html><html><head><title>Tab</title><style>p {{color: red}}</style></head><body>
<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav>
<article><p>{FIRST}</p><img alt="A boat" src="b.png"><p>{SECOND.replace("&", "&amp;")}</p></article>
<script>var hidden = "<p>code</p>";</script><footer><a href="/legal">Legal</a></footer></body></html>"""
TEXT = f"{FIRST}\n\n{SECOND}"
ENGINES = ["resiliparse", "trafilatura"]


def measured(html):
    return measure_markup(html.encode())


@pytest.mark.parametrize("engine", ENGINES)
def test_html_is_replaced_by_its_main_text_however_often_the_page_has_come(tmp_path, engine):
    rows = through(tmp_path, [{"url": "u", "html": PAGE}] * 6, {"extract": {"engine": engine}})
    assert rows == [{"url": "u", "text": TEXT if engine == "resiliparse" else f"{FIRST}\n{SECOND}"}] * 6


@pytest.mark.parametrize("engine", ENGINES)
def test_fragments_and_plain_text_are_kept_and_pages_without_text_are_dropped(tmp_path, engine):
    pages = [
        "<p>A fragment.</p>",
        "one\n\n1 < 2 &amp; so",
        "",
        None,
        " \n",
        "<p>&nbsp;",
        "<script>a()</script>",
    ]
    result = build(job_of(tmp_path, [[{"html": page} for page in pages]], [{"extract": {"engine": engine}}]))
    assert rows_of(result.output) == [{"text": "A fragment."}, {"text": "one\n\n1 < 2 & so"}]
    assert result.report.steps[0].reasons == {"no_text": 5}


def test_saved_files_give_the_same_text_in_any_encoding(tmp_path):
    declared = PAGE.replace("<head>", '<head><meta charset="windows-1252">')
    files = [PAGE.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16")]
    files += [declared.encode("cp1252"), declared.encode("utf-8-sig")]
    rows = through(tmp_path, pa.table({"bytes": files}), {"extract": {"column": "bytes"}})
    assert rows == [{"text": TEXT}] * len(files)


def test_row_without_html_keeps_its_text_and_a_replaced_text_is_noted(tmp_path):
    rows = [{"html": None, "text": "From a WET file."}, {"html": PAGE, "text": None}]
    result = build(job_of(tmp_path / "apart", [rows], ["extract"]))
    assert rows_of(result.output) == [{"text": "From a WET file."}, {"text": TEXT}]
    assert "replaced" not in str(result.report)
    result = build(job_of(tmp_path / "both", [[{"html": PAGE, "text": "Old."}]], ["extract"]))
    assert "the column 'text' was replaced" in str(result.report)
    assert through(tmp_path, [{"text": PAGE}], {"extract": {"column": "text"}}) == [{"text": TEXT}]


def test_pages_that_would_take_a_parser_hours_are_dropped_with_their_reason(tmp_path):
    many = range(200_000)
    pages = [
        *(tags * len(many) for tags in ("<div>", "<ul><li>", "<table><td>", "<span><div></span>", "<div/>")),
        "".join(f"<p><b id={n}>x</p>" for n in many),
        "<p " + " ".join(f"a{n}" for n in many) + ">x",
        "".join(f"<body a{n}>" for n in many),
        "".join(f"<a{n}></a{n}>" for n in many),
        "<table>" + "stray<!---->" * len(many),
        "<table><tr>" + "<td>a</td>stray<tr id=a>" * len(many),
        "<p>A long menu is no obstacle.</p><SELECT>" + "<OPTION selected>a" * 100_000,
        "<div>" * 900 + "Deep, but within the limit.",
    ]
    result = build(job_of(tmp_path, [[{"html": page} for page in pages]], ["extract"]))
    assert result.report.steps[0].reasons == {"too_complex": 11}
    assert rows_of(result.output) == [
        {"text": "A long menu is no obstacle."},
        {"text": "Deep, but within the limit."},
    ]


def test_page_that_trafilatura_would_cut_short_is_dropped(tmp_path):
    middles = ["<div>" * 300 + "</div>" * 300, f"<img src='{'a' * 10_500_000}'>", "</x>\0" * 300]
    rows = [{"html": PAGE.replace("<img", f"{middle}<img")} for middle in middles]
    result = build(job_of(tmp_path, [rows], [{"extract": {"engine": "trafilatura"}}]))
    assert result.report.steps[0].reasons == {"too_complex": 2}
    assert rows_of(result.output) == [{"text": f"{FIRST}\n{SECOND}"}]


@pytest.mark.parametrize(
    "repeated",
    [
        "<p>a<br><img src=a>",
        "<LI><A HREF=/a/>a<span>",
        "</td>\n </tr> <!-- a --> <script>a</script> <tr>\n<td>a",
        "<tr><td><font size=2>a<td><b>b",
        "<p><font color=red>a</p>",
        "<div><span>a</div>",
        "<b><i>a</b></i>",
        "<a name=a>",
        "<svg><path d='M0 0'/><g/></svg>",
        "<script>if (i<n) w('<div><\\/div>')</script>",
        "<!-- > <div> -->",
        '<img alt="a > <div> b c d" title = e>',
        "</div></span>",
    ],
)
def test_careless_markup_that_parsers_close_is_not_taken_for_deep(repeated):
    depth, names, stray_texts = measured("<html><body><table><tr><td>" + repeated * 2000)
    assert depth < 12 and names < 10 and not stray_texts


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from([*"<>/!-=\"' a", "<p", "<p>", "<b>", "<tr>", "<script>", "</script", "<!--"]),
        max_size=12,
    )
)
def test_measuring_reads_nothing_past_the_page(pieces):
    page = "".join(pieces).encode()
    # Uncompiled, it has Python's checks of bounds.
    assert _measure.py_func(page, [0] * 20, [0] * 20, [0] * 20, [-1] * _SLOTS) == measure_markup(page)


def test_ten_megabytes_of_one_character(tmp_path):
    rows = [{"html": "<p>" + char * 10**7} for char in "a "]
    assert [len(row["text"]) for row in through(tmp_path, rows, "extract")] == [10**7]


def test_mistakes_are_explained(tmp_path, monkeypatch):
    with pytest.raises(ShardwrightError, match="the column 'html' holds int64, not text"):
        through(tmp_path, [{"html": 1}], "extract")
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    with pytest.raises(JobError, match=r"extract needs the web extra: pip install '.*\[web\]'"):
        through(tmp_path, [{"html": PAGE}], {"extract": {"engine": "trafilatura"}})
