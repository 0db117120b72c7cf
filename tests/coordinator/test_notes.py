"""Every note reaches the user, on the run that finds it and on each run after."""

import json

import shardwright as sw
from shardwright.cli.job_commands import run
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.preview import preview
from shardwright.display.summary import run_summary
from shardwright.job.loading import load_job
from shardwright.steps.columns import SelectColumns
from support.jobs import PicklingExecutor, build, write_jsonl


def test_run_with_nothing_to_do_repeats_the_notes_of_sources_and_steps(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(SelectColumns, "details", lambda *_: {"note": "one", "notes": ["two", "three"]})
    write_jsonl(tmp_path / "in/a.jsonl", [{"a": 1}, {"a": "x"}])
    (tmp_path / "in/b.csv").write_text("a,b\nx,y\n,\n")
    job = tmp_path / "job.yaml"
    job.write_text("source: in\nsteps: [select_columns: [a]]\noutput: cache")
    first = build(job)
    assert "stored as JSON" in first.notes[0]
    assert first.notes[1].startswith("in/b.csv: rows that hold only delimiters")
    assert first.notes[2:] == ["select_columns: one", "select_columns: two", "select_columns: three"]
    assert all(note in run_summary(first) for note in first.notes)

    run(str(job), as_json=True)
    out, err = capsys.readouterr()
    assert "nothing to do" in err
    assert json.loads(out)["notes"] == first.notes
    assert all(note in err for note in first.notes)


def test_load_dataset_repeats_its_notes_when_it_reuses_the_cache(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("a,b\nx,y\n,\n")
    for _ in range(2):
        caplog.clear()
        sw.load_dataset(tmp_path / "a.csv", cache_dir=tmp_path / "caches")
        assert "rows that hold only delimiters" in caplog.text


def test_note_that_many_files_have_does_not_crowd_out_a_rare_one(tmp_path):
    for number in range(25):
        (tmp_path / f"a{number:02}.csv").write_text("Title\n" + "\n" * number + "a,b\nx,1\n")
    (tmp_path / "z.csv").write_text("a,b\nx,1\n,\n")
    notes = build({"source": f"{tmp_path}/*.csv", "output": f"{tmp_path}/cache"}).notes
    assert len(notes) == 6
    assert notes[4].endswith("(20 more notes of this kind)")
    assert "z.csv: rows that hold only delimiters" in notes[5]


def test_preview_gives_the_notes_of_the_listing_the_files_and_the_steps_once(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("test.csv", "train.csv"):
        (tmp_path / "in" / name).write_text("score,text\n1,a\nn/a,b\n2,c\n3,d\n")
    steps = [{"filter": r"text NOT LIKE '\%'"}]
    job = {"source": str(tmp_path / "in"), "steps": steps, "output": str(tmp_path / "cache")}
    monitor, said = Monitor(str), []
    monitor.listeners.append(lambda level, text: said.append(text))
    assert len(preview(load_job(job), 6, PicklingExecutor(), monitor)) == 6
    assert len(said) == 3
    assert said == build(job).notes
