"""Read a Prefect server as its UI does."""

import json
import time
import urllib.error
import urllib.request


def call(api, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{api}/{path}", data, {"Content-Type": "application/json"})
    for _ in range(20):
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code != 503:  # SQLite is busy. Prefect's own client tries again too.
                raise
            time.sleep(0.2)
    raise AssertionError(f"{path} stays unavailable")


def flow_runs(api, name):
    return call(api, "flow_runs/filter", {"flow_runs": {"name": {"any_": [name]}}, "sort": "START_TIME_ASC"})


def task_runs(api, flow_run):
    wanted = {"flow_runs": {"id": {"any_": [flow_run]}}, "sort": "ID_DESC"}
    return [run for offset in (0, 200) for run in call(api, "task_runs/filter", wanted | {"offset": offset})]


def logs(api, flow_run):
    return [
        log["message"] for log in call(api, "logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run]}}})
    ]


def task_logs(api, task_run):
    wanted = {"logs": {"task_run_id": {"any_": [task_run]}}}
    return "\n".join(log["message"] for log in call(api, "logs/filter", wanted))


def artifacts(api, flow_run):
    return call(api, "artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})


def events(api, job):
    wanted = {"event": {"prefix": ["shardwright."]}, "resource": {"id": [f"shardwright.job.{job}"]}}
    return call(api, "events/filter", {"filter": wanted})["events"]
