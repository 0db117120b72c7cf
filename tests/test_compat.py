"""The undocumented names that we use of Prefect and Dask. polars' are in `steps/test_polars_compat.py`.

When one of these fails after an upgrade, mend `flows/prefect_compat.py` or `tasks/dask_compat.py`.
"""

import inspect
from concurrent.futures import CancelledError
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from shardwright.tasks import dask_compat
from support.services import wait_for

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False, "protocol": "tcp"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, memory_limit="8GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_dask_task_knows_its_key_its_memory_and_when_it_is_released(client):
    def look():
        task = dask_compat.CurrentTask()
        task.worker.log_event("compat", [task.key, task.memory_share, task.is_wanted()])
        wait_for(lambda: not task.is_wanted(), 20)
        task.worker.log_event("compat", "released")

    def events():
        return [event for _, event in client.get_events("compat")]

    future = client.submit(look, key="ours")
    assert list(wait_for(events)[0]) == ["ours", 4_000_000_000, True]
    future.release()
    wait_for(lambda: "released" in events(), 20)


def test_dask_scheduler_describes_its_workers_and_its_dashboard(client):
    [worker] = dask_compat.list_workers(client).values()
    assert {"name", "nthreads", "nanny", "resources", "last_seen"} <= worker.keys()
    assert dask_compat.heartbeat_interval(1) < 1 < dask_compat.heartbeat_interval(1000)
    assert dask_compat.dashboard_link(client) == client.dashboard_link


def test_dask_future_can_be_awaited_on_the_clients_loop_until_it_is_released(client):
    async def result(future):
        try:
            return await future
        except CancelledError:
            return "released"

    assert dask_compat.on_client_loop(client, result(client.submit(abs, -1))).result(20) == 1
    never_run = client.submit(abs, -2, resources={"absent": 1})
    waiting = dask_compat.on_client_loop(client, result(never_run))
    never_run.release()
    assert waiting.result(20) == "released"


def test_prefect_has_the_queues_the_routes_and_the_migrations():
    from prefect.server.api.server import API_ROUTERS
    from prefect.server.database.alembic_commands import alembic_upgrade

    from shardwright.flows import prefect_compat, server

    assert set(server._ROUTES_OF_A_RUN) <= {router.prefix for router in API_ROUTERS}
    inspect.signature(alembic_upgrade).bind()
    for kind in (prefect_compat.EventsWorker, prefect_compat.APILogWorker):
        assert isinstance(kind._instances, dict)
        inspect.signature(kind._drain).bind(None, at_exit=True)
        source = "".join(
            inspect.getsource(base) for base in kind.__mro__ if base.__module__.startswith("prefect")
        )
        assert "self._loop" in source and "self._task" in source


def test_prefect_records_task_runs_by_events_and_tells_of_a_suspension():
    from prefect.context import FlowRunContext
    from prefect.states import Suspended

    from shardwright.flows import prefect_compat

    inspect.signature(prefect_compat.emit_task_run_state_change_event).bind(
        "run", "before", "after", follows=None
    )
    inspect.signature(prefect_compat.task_run_logger).bind("run")
    context, state = FlowRunContext.model_construct(), Suspended()
    assert prefect_compat.suspension(context) is None
    context.flow_run_suspension_request.mark_requested(state)
    assert prefect_compat.suspension(context) is state


def test_names_that_prefect_makes_up_are_told_from_peoples():
    from prefect.utilities.names import generate_slug

    from shardwright.flows.prefect_compat import is_made_up

    assert all(is_made_up(generate_slug(2)) for _ in range(3000))
    assert not any(map(is_made_up, ["my-run", "nightly", "second-try", "Brave-Otter", "fix 2"]))
