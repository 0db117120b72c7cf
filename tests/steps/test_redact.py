from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.cache.findings import read_findings
from shardwright.cache.store import open_store
from shardwright.steps.redact.patterns import KINDS
from shardwright.steps.redact.step import Redact, RedactSettings
from support.jobs import build, rows_of
from support.steps import job_of, through

redact = Redact(RedactSettings(), Path()).redactor()

FOUND = {
    "[EMAIL]": [
        *("ann@example.com", "Ann.O'Neil+news@mail.example.co.uk", "a@b-c.example", "josé@exämple.org"),
        *("root@[8.8.8.8]", "root@8.8.8.8", "2025550143@sms.example.net", "a@163.example", "иван@пример.рф"),
    ],
    "[IP]": ["8.8.8.8", "203.1.113.255", "2606:4700:4700::1111", "2A00:1450:4001:81b:0:0:0:200e"],
    "[PHONE]": [
        *("(202) 555-0143", "202-555-0143", "202.555.0143", "202 555 0143", "202 555-0143", "1-800-555-0143"),
        *("+12025550143", "+1 (202) 555-0143", "+1.2025550143", "+44 (0)20 7946 0958", "+442079460958"),
        *("+33.1.99.00.12.34", "+49 30/23125000", "020 7946 0958", "01 99 00 12 34", "(02) 5550 1234"),
    ],
}
LOOKALIKES = [
    *("@ann", "ann@home", "meet @ 5.30", "https://example.com/@ann.lee", "react@18.2.0", "logo@2x.png"),
    *("10.0.0.1", "127.0.0.1", "192.168.1.1", "256.1.1.1", "1.2.3.4.5", "v1.2.3.4", "1.02.3.4", "fe80::1"),
    *("2001:db8::1", "a[2000::2]", "2024:10:05 12:30:45", "2024-01-15 10:30:00", "01.02.2024 10.30"),
    *(
        "05 11 2024 1030",
        "1700000000",
        "3.14159265358",
        "+40.7127761234",
        "978-0-306-40615-7",
        "0-306-40615-2",
    ),
    *("1,234,567,890", "+1 000 000 000", "1990-2000 2010-2020", "4111-1111-1111-1111", "100 200 3000.5"),
]


@pytest.mark.parametrize(
    "around", ["{}", "Try {}.", "<{}>, or", "'{}'", "请联系{}谢谢", "to={}&a", "so...\n{}: 1"]
)
def test_each_is_replaced_whole_and_the_text_around_it_stays(around):
    for placeholder, values in FOUND.items():
        assert redact([around.format(value) for value in values]) == [around.format(placeholder)] * len(
            values
        )


def test_lookalikes_stay():
    assert redact(LOOKALIKES) == LOOKALIKES


@pytest.mark.parametrize(
    "text",
    [
        *("See Section\u00a07.8.2.1 for examples.", "§ 3.1.2.1", "sections 3.1.2.1, 3.1.2.2 and 4.1.1.1"),
        *("3.1.2.1 Scope", "as follows.\n## 3.1.2.1. Scope", "Server: openresty/1.9.7.1", "224.0.0.251"),
        *('openjdk version "17.0.4.1" in /opt/java/17.0.4.1', "Chrome/120.0.0.0", "FileVersion=6.1.76.155"),
    ],
)
def test_version_or_section_is_no_address(text):
    assert redact([text, f"{text}\nfrom 93.184.216.34"]) == [text, f"{text}\nfrom [IP]"]


@pytest.mark.parametrize(
    "around",
    ["release {}", "{} Accepted password", "host/{}", "IP version 4: {}", "the server {}", "Section 3: {}"],
)
def test_address_after_such_a_word_is_still_one(around):
    assert redact([around.format("93.184.216.34")]) == [around.format("[IP]")]


def test_only_the_kinds_asked_for_are_replaced_and_counted(tmp_path):
    texts = ["a@example.com, b@example.com at 8.8.8.8:53 or 202-555-0143", None, "", "9.9.9.9"]
    rows = [{"text": text, "other": "c@example.com"} for text in texts]
    result = build(job_of(tmp_path, [rows], [{"redact": ["ip", "email"]}]))
    expected = ["[EMAIL], [EMAIL] at [IP]:53 or 202-555-0143", None, "", "[IP]"]
    assert rows_of(result.output) == [{"text": text, "other": "c@example.com"} for text in expected]
    assert result.report.steps[0].counts == {"emails_redacted": 2, "IPs_redacted": 2}


def test_sample_of_an_earlier_step_is_redacted_in_every_column(tmp_path):
    rows = [{"html": "<a href='mailto:ann@example.com'></a>", "url": "http://8.8.8.8/"}, {"html": "Kept."}]
    result = build(job_of(tmp_path, [rows], ["extract", "redact"]))
    [sampled] = read_findings(open_store(result.output), result._manifest)[0].samples["no_text"]
    assert sampled.row == {"html": "<a href='mailto:[EMAIL]'></a>", "url": "http://[IP]/"}


def test_dictionary_column(tmp_path):
    table = pa.table({"from": pa.array(["a@example.com", None]).dictionary_encode()})
    rows = through(tmp_path, table, {"redact": {"kinds": "email", "column": "from"}})
    assert rows == [{"from": "[EMAIL]"}, {"from": None}]


_VALUES = [(value, placeholder) for placeholder, values in FOUND.items() for value in values]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(_VALUES + [(text, text) for text in LOOKALIKES]), max_size=5),
    st.sampled_from([", ", "\n", " or ", ";"]),
)
def test_neighbours_do_not_change_what_is_found_and_a_second_pass_finds_nothing(pairs, between):
    text, expected = (between.join(pair[side] for pair in pairs) for side in (0, 1))
    assert redact([text, expected]) == [expected, expected]


@pytest.mark.parametrize("unit", ["a", "1", "@", ".", "a.", "a@", "a-", "1.", "22:", "+2"])
def test_long_run_is_not_searched_again_from_each_of_its_characters(unit):
    # At this length, a quadratic search would outlast the suite's time limit.
    run = unit * (200_000 // len(unit))
    for kind in KINDS.values():
        assert kind.replace(f"{run}!@b.c !@{run}")[1] == 0


def test_ten_megabytes_of_one_character(tmp_path):
    rows = [{"text": "a" * 10**7 + " a@example.com"}]
    assert through(tmp_path, rows, "redact") == [{"text": "a" * 10**7 + " [EMAIL]"}]
