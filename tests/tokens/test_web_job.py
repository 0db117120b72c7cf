"""The whole web job, where its sources, steps and reports meet."""

import gzip
import io
import json

import msgspec
import pytest
import yaml
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

import shardwright as sw
from shardwright.cache.findings import read_findings
from shardwright.cache.store import open_store
from shardwright.cli.job_commands import plan
from shardwright.display.summary import _count_text, run_summary
from support.archives import packed
from support.hub_server import hub_server
from support.jobs import build, rows_of, write_jsonl
from support.tokens import GPT2
from support.web_text import sentences

PROSE = [
    "The keeper of the {} light wound the clock and then went down to the boat with his lamp.",
    "It had rained all week, so the path to the {} harbour was deep in mud and hard to follow.",
    "Nobody in the {} village could remember a winter when the supply ship had come so late.",
    "She counted what was left in the {} store, and wrote the number on the wall by the door.",
    "When morning came they could see the {} island again, and the birds that were nesting there.",
    "Later that year a letter arrived from the {} office, asking them to stay for another season.",
]


def document(seed):
    """English enough for `language`, and too unlike any other for `dedup`."""
    made_up = sentences(len(PROSE), seed)
    return [f"{line.format(seed)} {own}" for line, own in zip(PROSE, made_up, strict=True)]


def question(seed):
    return {"question": document(seed)[0]}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_crawl(path):
    """More pages of a kind than a sample holds, and copies that lie far from their originals."""
    pages = [document(n) for n in range(20)] + [document(n)[:1] for n in range(100, 130)]
    pages += [[], ["Der Wärter zog die Uhr auf und ging dann mit seiner Lampe zum Boot hinunter."]]
    pages += [[*document(20), "Write to ann@example.com for the key."], document(0), document(7)]
    with path.open("wb") as file:
        for number, page in enumerate(pages):
            body = f"<meta charset=utf-8>{''.join(f'<p>{line}</p>' for line in page)}".encode()
            writer = WARCWriter(record := io.BytesIO(), gzip=False)
            http = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], "HTTP/1.1")
            url = f"http://a.example/{number}"
            writer.write_record(
                writer.create_warc_record(url, "response", io.BytesIO(body), len(body), http_headers=http)
            )
            file.write(gzip.compress(record.getvalue()))


BOOKS = [{"content": "\n".join(document(n))} for n in (3, 40, 41, 42, 43)]


def web_job(output, books="books.jsonl", against="test.jsonl", web_tokens=2000, **run):
    place = {"paths": books} if isinstance(books, str) else books
    return {
        "sources": {
            "web": {
                "paths": "crawl.warc.gz",
                "steps": [{"extract": {}}, {"language": {"keep": ["en"]}}, {"quality": "fineweb"}],
            },
            "books": {**place, "steps": [{"rename_columns": {"content": "text"}}]},
        },
        "steps": [
            {"redact": ["email", "ip"]},
            {"dedup": {"method": "near"}},
            {"decontaminate": {"against": against, "columns": ["question"], "ngram": 17}},
            {"tokenize": {"tokenizer": GPT2}},
            {"mix": {"tokens": {"web": web_tokens, "books": 2000}}},
            {"pack": {"length": 64}},
        ],
        "output": output,
        "run": run,
    }


@pytest.fixture(autouse=True)
def files(project):
    write_crawl(project.folder / "crawl.warc.gz")
    write_jsonl("books.jsonl", BOOKS)
    write_jsonl("test.jsonl", [question(5), question(41)])


def outcome(result):
    manifest = result._manifest
    findings = read_findings(open_store(result.output), manifest)
    return msgspec.to_builtins([manifest.report.steps, manifest.report.sources, findings])


def tokens(result):
    return sorted(token for row in rows_of(result.output) for token in row["input_ids"])


def test_rows_counts_and_samples_do_not_depend_on_workers_or_shard_size():
    def unpacked(output, **run):
        """`pack` fills its rows shard by shard, so only its tokens are the same."""
        job = web_job(output, **run)
        return {**job, "steps": job["steps"][:-1]}

    whole = build(unpacked("whole"))
    dropped = {step.step: step.dropped for step in whole.report.steps if step.step != "mix"}
    assert dropped == dict.fromkeys(dropped, 0) | {
        "extract": 1,
        "language": 1,
        "quality": 30,
        "dedup": 3,
        "decontaminate": 2,
    }
    cut = sw.run(unpacked("cut", shard_size=3000, workers=2, direct=True))
    assert cut.shards["built"] > 8
    assert rows_of("cut") == rows_of("whole")
    assert outcome(cut) == outcome(whole)

    assert tokens(build(web_job("cut", shard_size=3000))) == tokens(whole)


def test_source_and_evaluation_set_on_the_hub_follow_their_commits_and_work_offline(monkeypatch):
    def hits(result):
        [step] = (step for step in result.report.steps if step.step == "decontaminate")
        return [(line["file"], line["hits"]) for line in step.details["table"]]

    monkeypatch.setenv("HF_TOKEN", "hf_withNoRights")
    with hub_server() as hub:
        at = {"storage_options": {"endpoint": hub.url}}
        hub.push("org/books", {"train.jsonl": lines(BOOKS)})
        hub.push("org/evals", {"test.jsonl": lines([question(5), question(41)])})
        sources = {"books": {"hub": "org/books", **at}, "against": {"hub": "org/evals", **at}}
        first = build(web_job("out", **sources))
        assert rows_of("out") == rows_of(build(web_job("local")).output)
        assert hits(first) == [("hf://datasets/org/evals/test.jsonl", 2)]

        commit = hub.push("org/evals", {"test.jsonl": lines([question(5)])})
        second = build(web_job("out", **sources))
        assert hits(second) == [("hf://datasets/org/evals/test.jsonl", 1)]
        assert second.report.hub_commits == first.report.hub_commits | {"org/evals": commit}

        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        hub.requests.clear()
        third = build(web_job("out", **sources, web_tokens=1000))
        assert third.version == 3
        assert not hub.requests
        offline = [note.partition(": ")[0] for note in third.notes if "cannot be reached" in note]
        assert offline == ["hf://datasets/org/books", "hf://datasets/org/evals"]


def test_evaluation_set_in_an_archive_is_not_taken_for_training_data(project):
    packed(project.folder / "evals.zip", {"test.jsonl": lines([question(41)])})
    steps = [{"decontaminate": {"against": "evals.zip", "column": "content", "ngram": 17}}]
    result = build({"source": "books.jsonl", "steps": steps, "output": "out"})
    assert (result.rows, result.notes) == (len(BOOKS) - 1, [])


def test_source_without_the_text_column_is_named_as_the_cause():
    job = web_job("out")
    del job["sources"]["books"]["steps"]
    with pytest.raises(sw.ShardwrightError, match="The source books has no such column"):
        build(job)


def test_counts_of_one_are_singular():
    counts = ["IPs_redacted", "tokens", "records_that_are_no_response", "batches_left_unchanged"]
    counts += ["without_common_English_words", "tags fails isin"]
    assert [_count_text(what, 1)[2:] for what in counts] == [
        *("IP redacted", "token", "record that is no response", "batch left unchanged"),
        *("without common English words", "tags fails isin"),
    ]


def test_plan_after_a_new_budget_says_that_there_is_work(project, capsys):
    assert "1 email redacted" in run_summary(build(web_job("out")))
    project.write("job.yaml", yaml.safe_dump(web_job("out", web_tokens=1000), sort_keys=False))
    plan("job.yaml")
    headline, *steps = capsys.readouterr().out.splitlines()
    assert headline == "job: 2 shards, none to read again, but later steps will run"
    assert "pack" in steps[1]
