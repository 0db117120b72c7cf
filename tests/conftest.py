import os
import uuid
from types import SimpleNamespace

import fsspec
import pytest
from hypothesis import HealthCheck, settings

import shardwright as sw
from shardwright.cache.store import RemoteStore
from support import services
from support.project import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.update(AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1")
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that need Prefect run in one process, so that they share one server and one cluster."""
    for item in items:
        if "prefect_api" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("prefect"))


@pytest.fixture(scope="session", autouse=True)
def homes(tmp_path_factory):
    """No test touches the developer's own Prefect database or caches."""
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    os.environ["SHARDWRIGHT_CACHE"] = str(tmp_path_factory.mktemp("caches"))


@pytest.fixture(scope="session")
def s3_endpoint():
    """SeaweedFS if SHARDWRIGHT_TEST_S3 says so, and else moto's server."""
    real = os.environ.get("SHARDWRIGHT_TEST_S3") == "seaweedfs"
    with services.seaweedfs() if real else services.moto_server() as (endpoint, _):
        yield endpoint


@pytest.fixture
def s3(s3_endpoint):
    """A fresh bucket: its `url`, the `options` that reach it, and a filesystem `fs`."""
    import s3fs

    options = services.s3_options(s3_endpoint)
    fs = s3fs.S3FileSystem(use_listings_cache=False, **options)
    fs.mkdir(bucket := f"test-{uuid.uuid4().hex[:12]}")
    yield SimpleNamespace(url=f"s3://{bucket}", options=options, fs=fs)
    fs.rm(bucket, recursive=True)


@pytest.fixture
def memory_url():
    yield (name := f"memory://{uuid.uuid4().hex}")
    fsspec.filesystem("memory").rm(name, recursive=True)


@pytest.fixture
def remote_reads(monkeypatch):
    """The path and the answer of each read from a remote store."""
    reads, read = [], RemoteStore.read

    def recorded(store, path, start=None, stop=None):
        reads.append((path, data := read(store, path, start, stop)))
        return data

    monkeypatch.setattr(RemoteStore, "read", recorded)
    return reads


@pytest.fixture(scope="session")
def prefect_api(homes):
    from shardwright.flows.server import LocalServer

    with LocalServer(ui=True) as server:
        server.wait_until_ready()
        yield server.api_url


@pytest.fixture
def orchestra(prefect_api, monkeypatch):
    """Runs in this test, and in the processes that it starts, go to the one shared Prefect server."""
    monkeypatch.setenv("PREFECT_API_URL", prefect_api)
    return prefect_api


@pytest.fixture(scope="session")
def dask_address():
    with services.dask_scheduler() as (address, _), services.dask_worker(address, threads=2):
        yield address


@pytest.fixture
def run_on_cluster(orchestra, dask_address):
    """`sw.run` on the shared Prefect server and Dask cluster, with keys of `run` as keywords."""
    return lambda job, **run: sw.run(job | {"run": {"cluster": dask_address, **run}})


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
