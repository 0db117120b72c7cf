import pytest

from support.jobs import build, rows_of, write_jsonl
from support.steps import job_of

ROWS = [{"id": number, "text": f"row {number}"} for number in range(4000)]
SPLIT = {"split": {"validation": 0.1, "test": 0.2}}


def ids_by_split(job):
    result = build(job)
    return {split: [row["id"] for row in rows_of(result.output, split)] for split in result.splits}


def test_shares_are_met_and_no_row_is_lost_or_reordered(tmp_path):
    ids = ids_by_split(job_of(tmp_path, [ROWS[:1000], ROWS[1000:]], [SPLIT]))
    assert {split: len(found) / 4000 for split, found in ids.items()} == pytest.approx(
        {"train": 0.7, "validation": 0.1, "test": 0.2}, abs=0.02
    )
    assert sorted(number for found in ids.values() for number in found) == list(range(4000))
    assert all(found == sorted(found) for found in ids.values())


def test_published_splits_never_move(tmp_path):
    rows = [row | {"more": [{"a": 0.5, "b": True}]} for row in ROWS[:40]]
    ids = ids_by_split(job_of(tmp_path, [rows], [SPLIT]))
    assert (ids["validation"], ids["test"]) == ([11], [6, 9, 10, 15, 16, 17, 21, 22, 23, 24, 25, 30, 36])


@pytest.mark.parametrize(
    "newcomer",
    [{"id": -0.5, "text": "a"}, {"extra": [1], "text": "a", "id": -1}, {"id": -1, "text": {"now": "json"}}],
)
def test_file_that_changes_the_types_moves_no_row(tmp_path, newcomer):
    before = ids_by_split(job_of(tmp_path / "before", [ROWS[:500]], [SPLIT]))
    after = ids_by_split(job_of(tmp_path / "after", [[newcomer], ROWS[:500]], [SPLIT]))
    assert {split: [n for n in found if n >= 0] for split, found in after.items()} == before


def test_csv_column_that_turns_into_text_moves_no_row(tmp_path):
    job = job_of(tmp_path, [], [SPLIT])
    (tmp_path / "data/a.csv").write_text("id,score\n" + "".join(f"{n},0.50\n" for n in range(200)))
    before = ids_by_split(job)
    (tmp_path / "data/b.csv").write_text("id,score\n007,NA\n")
    assert {
        split: [int(n) for n in found if n != "007"] for split, found in ids_by_split(job).items()
    } == before


def test_origin_and_shard_size_move_no_row(tmp_path):
    job = job_of(tmp_path, [ROWS[:500]], [SPLIT])
    other = job | {"source": {"paths": job["source"], "origin": True}, "run": {"shard_size": 2000}}
    assert ids_by_split(job) == ids_by_split(other)


def test_rows_that_share_the_by_column_stay_together(tmp_path):
    rows = [{"id": number, "user": number % 50} for number in range(500)]
    ids = ids_by_split(job_of(tmp_path, [rows], [{"split": {"test": "50%", "by": "user"}}]))
    train, test = ({number % 50 for number in ids[split]} for split in ("train", "test"))
    assert train and test and train.isdisjoint(test)


def test_second_split_step_is_not_starved_and_seed_matters(tmp_path):
    job = job_of(tmp_path, [ROWS], [{"split": {"validation": 0.1}}, {"split": {"test": 0.1}}])
    ids = ids_by_split(job)
    assert len(ids["test"]) == pytest.approx(360, abs=60)
    assert ids_by_split(job | {"steps": [SPLIT]})["validation"] == ids["validation"]
    assert (
        ids_by_split(job | {"steps": [{"split": {"validation": 0.1, "seed": 1}}]})["validation"]
        != ids["validation"]
    )


def test_other_splits_are_left_alone_and_an_empty_one_exists(tmp_path):
    paths = {name: write_jsonl(tmp_path / f"{name}.jsonl", ROWS[:20]) for name in ("train", "held")}
    steps = [{"split": {"test": 0.5, "rare": 1e-9}}]
    ids = ids_by_split({"source": {"paths": paths}, "output": tmp_path / "cache", "steps": steps})
    assert (ids["held"], ids["rare"]) == (list(range(20)), [])
