"""`serve` with its own Prefect server, used through the API and in a browser. The tests share one."""

import itertools
import os
import re
import shutil
import signal
import sqlite3
import urllib.error
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from support import prefect_api as api
from support.jobs import write_jsonl
from support.project import Project
from support.services import free_port, wait_for

pytestmark = pytest.mark.xdist_group("serve")

JOBS = ("nightly", "by-hand", "suspended", "clicked", "shown", "upstream", "downstream")
# Where each of Prefect's UIs has its pages, and what it puts Markdown in.
UIS = {"/v2": ".prose", "": "article.markdown-renderer"}
ODD_FOLDER = "`a` *b* <i>c &amp; _d_"
ODD_TEXTS = [
    "<img src=x> <b>bold</b> &lt; &#58; <!--",
    "[link](http://x.invalid) ![a](b) www.x.invalid a@x.invalid",
    "a | b \\| `c` ``` **d** _e_ ~~f~~ \\",
    "1. two\n\n# lines",
]


class Job(Project):
    def __init__(self, folder, url):
        super().__init__(folder)
        self.api = f"{url}/api"
        self.data()
        self.job(name=folder.name)

    @property
    def deployment(self):
        return api.call(self.api, f"deployments/name/shardwright/{self.folder.name}")["id"]

    def start_run(self, **parameters):
        path = f"deployments/{self.deployment}/create_flow_run"
        return api.call(self.api, path, {"parameters": parameters})["id"]

    def runs(self, *states):
        wanted = {"deployment_id": {"any_": [self.deployment]}, "state": {"name": {"any_": states}}}
        return api.call(self.api, "flow_runs/filter", {"flow_runs": wanted, "sort": "START_TIME_ASC"})

    def set_state(self, run, **state):
        api.call(self.api, f"flow_runs/{run}/set_state", {"state": state})


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root, port = Project(tmp_path_factory.mktemp("served")), free_port()
    url = f"http://127.0.0.1:{port}"
    jobs = {name: Job(root.folder / ODD_FOLDER / name, url) for name in JOBS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(root.folder))
        process = root.start("serve", *(job.folder / "job.yaml" for job in jobs.values()), "--port", port)
    try:
        wait_for(lambda: "Serving" in root.log.read_text(), 200)
        assert f"Prefect UI: {url}\n" in root.log.read_text()
        yield SimpleNamespace(root=root, url=url, jobs=jobs)
    finally:
        process.send_signal(signal.SIGTERM)
    root.finish(process, 130)
    root.assert_no_orphans()


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("SHARDWRIGHT_TEST_BROWSER") == "required" else pytest.skip
        give_up("there is no `chromium` on the PATH")
    expect.set_options(timeout=60_000)
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", only_loopback])
        page = browser.new_page(viewport={"width": 1400, "height": 3000})
        page.set_default_timeout(60_000)
        yield page


def test_schedule_picks_up_a_new_file_and_runs_never_overlap(served):
    job = served.jobs["nightly"]
    rows = job.data()
    job.job(name="nightly", schedule={"interval": 2})

    def messages():
        return "\n".join(run["state"]["message"] for run in job.runs("Completed"))

    wait_for(lambda: "nothing to do" in messages())
    write_jsonl(job.folder / "new.jsonl", added := [{"id": 30, "text": "new"}]).rename(
        job.folder / "data/3.jsonl"
    )
    wait_for(lambda: "1 shard built, 3 reused" in messages())
    job.job(name="nightly")
    assert job.rows() == rows + added
    done = job.runs("Completed")
    assert all(one["end_time"] <= other["start_time"] for one, other in itertools.pairwise(done))
    assert job.runs("Skipped")


def test_run_is_started_with_overrides_and_cancelled_through_prefect(served):
    job = served.jobs["by-hand"]
    job.write("data/3.jsonl", "{oops\n")
    with pytest.raises(urllib.error.HTTPError):
        job.start_run(run={"cluster": "tcp://127.0.0.1:1"})
    job.start_run(run={"on_bad_row": "skip"})
    wait_for(lambda: job.runs("Completed"))
    assert len(job.rows()) == 30

    job.mapping("def step(row): once('waiting'); time.sleep(1000)", name="by-hand")
    run = job.start_run(force=True, run={"workers": 1})
    job.wait_for_file("waiting")
    job.set_state(run, type="CANCELLING")
    wait_for(lambda: job.runs("Cancelled"))
    wait_for(lambda: not served.root.processes(run) and not served.root.processes("tasks.child"), 15)


def test_suspended_run_outlasts_its_process_and_is_started_again_when_resumed(served):
    job = served.jobs["suspended"]
    job.mapping("def step(row): once('waiting') and time.sleep(1000)", name="suspended", run={"workers": 1})
    run = job.start_run()
    job.wait_for_file("waiting")
    [process] = served.root.processes(f"flows.deployed {run}")
    assert process.environ()["SHARDWRIGHT_OWN_SERVER"] == "1"
    job.set_state(run, type="PAUSED", name="Suspended", state_details={"pause_reschedule": True})
    wait_for(lambda: "suspended: suspended" in served.root.log.read_text())
    assert job.runs("Suspended")
    api.call(job.api, f"flow_runs/{run}/resume", {})
    assert [done["id"] for done in wait_for(lambda: job.runs("Completed"))] == [run]
    assert len(job.rows()) == 30


def test_automation_starts_one_job_when_another_has_published(served):
    upstream, downstream = served.jobs["upstream"], served.jobs["downstream"]
    automation = {
        "name": "after upstream",
        "trigger": {
            "type": "event",
            "posture": "Reactive",
            "expect": ["shardwright.cache.published"],
            "match": {"prefect.resource.id": "shardwright.job.upstream"},
        },
        "actions": [{"type": "run-deployment", "deployment_id": downstream.deployment}],
    }
    api.call(upstream.api, "automations/", automation)
    upstream.start_run()
    [run] = wait_for(lambda: downstream.runs("Completed"))
    assert run["created_by"]["display_value"] == "after upstream"
    assert len(downstream.rows()) == 30


def test_quick_run_starts_a_run_though_another_writer_holds_the_database(page, served):
    job = served.jobs["clicked"]
    page.goto(served.url)
    page.get_by_role("link", name="Deployments").first.click()
    page.get_by_role("link", name="clicked").click()
    page.get_by_role("button", name="Run", exact=True).click()
    with (
        page.expect_response("**/create_flow_run") as answer,
        closing(sqlite3.connect(served.root.folder / "shardwright/prefect.db", timeout=60)) as database,
    ):
        database.execute("BEGIN IMMEDIATE")
        page.get_by_role("menuitem", name="Quick run").click()
        page.wait_for_timeout(1500)
    assert answer.value.status == 201
    assert len(wait_for(lambda: job.runs("Completed"))) == 1
    assert not job.runs("Skipped", "Scheduled", "Pending", "Running")
    assert len(job.rows()) == 30


def test_summary_and_description_show_users_text_as_it_is_in_every_ui(page, served):
    job = served.jobs["shown"]
    write_jsonl(job.folder / "odd/*a*_[b](c).jsonl", [{text: text for text in ODD_TEXTS}])
    job.job(name="shown", source="odd")
    run = job.start_run()
    [summary] = wait_for(lambda: [a for a in api.artifacts(job.api, run) if a["type"] == "markdown"])
    names = [text.replace("\n", "\\n") for text in ODD_TEXTS]
    values = ['"' + text.replace("\\", "\\\\").replace("\n", "\\n") + '"' for text in ODD_TEXTS]
    markup = "a, img, b, i, em, strong, del, h1, ol"
    for ui, markdown in UIS.items():
        page.goto(f"{served.url}{ui}/artifacts/artifact/{summary['id']}")
        shown = page.locator(markdown).filter(has_text="First rows")
        expect(shown).to_contain_text(f"shown: published version 1 to {job.cache} in ")
        expect(shown).to_contain_text("odd/*a*_[b](c).jsonl")
        first_rows = shown.locator("table").last
        expect(first_rows.locator("th")).to_have_text(names)
        expect(first_rows.locator("td")).to_have_text(values)
        expect(shown.locator(markup)).to_have_count(0)

        page.goto(f"{served.url}{ui}/deployments/deployment/{job.deployment}?tab=Description")
        expect(page.get_by_text(re.compile("^Builds the job")).first).to_contain_text(
            f"{job.folder}/job.yaml, which"
        )
