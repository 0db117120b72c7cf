import pytest

from shardwright.errors import JobError
from support.jobs import build, rows_of
from support.steps import job_of, through

ROWS = [{"id": n, "site": f"site-{n % 200}"} for n in range(4000)]


def ids(folder, *steps):
    return {row["id"] for row in through(folder, ROWS, *steps)}


def test_larger_fraction_keeps_what_a_smaller_one_does_and_a_seed_chooses_anew(tmp_path):
    small, large = ids(tmp_path, {"sample": "10%"}), ids(tmp_path, {"sample": 0.5})
    assert 340 < len(small) < 460 and 1900 < len(large) < 2100 and small < large
    assert 900 < len(large & ids(tmp_path, {"sample": {"fraction": 0.5, "seed": 1}})) < 1100
    assert len(ids(tmp_path, {"sample": 1})) == len(ROWS)


def test_choice_does_not_depend_on_files_or_order_and_the_rest_is_counted(tmp_path):
    result = build(job_of(tmp_path / "cut", [ROWS[:99:-1], ROWS[:100]], [{"sample": 0.25}]))
    kept = ids(tmp_path, {"sample": 0.25})
    assert {row["id"] for row in rows_of(result.output)} == kept
    assert result.report.steps[0].reasons == {"not_sampled": len(ROWS) - len(kept)}


def test_by_keeps_a_group_whole(tmp_path):
    rows = through(tmp_path, ROWS, {"sample": {"fraction": 0.5, "by": "site"}})
    sites = {row["site"] for row in rows}
    assert 80 < len(sites) < 120 and len(rows) == 20 * len(sites)


def test_later_sample_or_split_gets_its_own_share(tmp_path):
    assert 900 < len(ids(tmp_path, {"sample": 0.5}, {"sample": 0.5})) < 1100
    for steps in ([{"sample": 0.5}, {"split": {"sample": 0.5}}], [{"split": {"test": 0.5}}, {"sample": 0.5}]):
        assert all(900 < rows < 1100 for rows in build(job_of(tmp_path, [ROWS], steps)).splits.values())


@pytest.mark.parametrize("fraction", [0, 1000, True, "many"])
def test_what_is_no_share_is_refused(tmp_path, fraction):
    with pytest.raises(JobError, match=r"steps.0.sample: .* number"):
        ids(tmp_path, {"sample": fraction})
