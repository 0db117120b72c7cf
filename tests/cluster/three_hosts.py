"""`make cluster-test`: a job on three hosts, one of which is cut off mid-run, gives a local run's rows.

Each host is a network namespace with its own data folder. This process is a fourth, with the
switch, the Dask scheduler, the S3 server and the runs. Needs root, iproute2 and SeaweedFS's `weed`.
"""

import json
import os
import random
import shutil
import signal
import socket
import string
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import s3fs
from distributed import Client
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import shardwright as sw

FILES, ROWS = 24, 200
WORKERS_PER_HOST = 2
PATIENCE_SECONDS = 600
HUB = "10.99.0.254"
SCHEDULER = f"tcp://{HUB}:8786"
S3 = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": f"http://{HUB}:8333"}
# Every host has another, empty file system here.
FOLDER = Path("/run/data")
DASK = (sys.executable, "-m", "dask")
SHARDWRIGHT = (sys.executable, "-m", "shardwright")
STEP = f"""
import pathlib, time

def step(row):
    folder = pathlib.Path("{FOLDER}")
    if row["id"] % {ROWS} == {ROWS // 2}:
        (folder / f"mapped-{{row['id'] // {ROWS}}}").touch()
        while (folder / "hold").exists():
            time.sleep(0.05)
    return {{"text": row["text"].capitalize()}}
"""


def check(holds: object, fault: str) -> None:
    if not holds:
        logs = [f"--- {log.name}\n{log.read_text()[-2000:]}" for log in sorted(FOLDER.glob("*.log"))]
        sys.exit("\n".join([*logs, f"FAILED: {fault}"]))


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        check(time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.1)


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def start(name: str, *command: str) -> subprocess.Popen[bytes]:
    with open(FOLDER / f"{name}.log", "w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def answers(address: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((address, port)) == 0


class Host:
    def __init__(self, number: int) -> None:
        self.name, self.address = f"host{number}", f"10.99.0.{number}"
        shell(f"""
            ip netns add {self.name}
            ip link add {self.name} up master switch type veth peer name eth0 netns {self.name}
            ip -n {self.name} address add {self.address}/24 dev eth0
            ip -n {self.name} link set eth0 up
            ip -n {self.name} link set lo up
        """)
        # `ip netns exec` also makes a mount namespace, so nobody else sees this mount.
        own_folder = f'mount -t tmpfs data {FOLDER} && cd {FOLDER} && exec "$@"'
        workers = f"worker {SCHEDULER} --host {self.address} --nworkers {WORKERS_PER_HOST} --nthreads 1"
        inside = ("ip", "netns", "exec", self.name, "sh", "-c", own_folder, "sh")
        process = start(self.name, *inside, *DASK, *workers.split(), "--no-dashboard")
        self.folder = Path(f"/proc/{process.pid}/root{FOLDER}")

    def mapped_files(self) -> set[int]:
        return {int(mark.name.removeprefix("mapped-")) for mark in self.folder.glob("mapped-*")}

    def cut_off(self) -> None:
        """Its packets vanish. Its processes live on, and no connection is closed."""
        shell(f"ip link set {self.name} nomaster")


def start_hub() -> None:
    shell(f"""
        mount -t tmpfs run /run
        mkdir {FOLDER}
        ip link set lo up
        ip link add switch up type bridge
        ip address add {HUB}/24 dev switch
    """)
    os.chdir(FOLDER)
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "DASK_", "AWS_"))]:
        del os.environ[name]
    os.environ.update(HOME=str(FOLDER), TMPDIR=str(FOLDER), AWS_EC2_METADATA_DISABLED="true")
    keys = {"accessKey": S3["key"], "secretKey": S3["secret"]}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
    Path("s3.json").write_text(json.dumps({"identities": [identity]}))
    weed = f"-ip={HUB} -s3 -s3.config=s3.json -master.telemetry=false -master.volumeSizeLimitMB=100"
    start("s3", "weed", "server", f"-dir={FOLDER}", "-volume.max=100", *weed.split())
    start("scheduler", *DASK, "scheduler", "--host", HUB, "--no-dashboard")


def write_inputs(store: s3fs.S3FileSystem) -> None:
    """The source, a tokenizer and the step. A tenth of the rows are near copies of earlier ones."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(3000)]
    texts: list[str] = []
    for n in range(FILES * ROWS):
        fresh = " ".join(rng.choices(words, k=rng.randint(100, 200)))
        texts.append(f"{rng.choice(texts)} {rng.choice(words)}" if n % 10 == 9 else fresh)
    store.mkdir("corpus")
    for file in range(FILES):
        lines = (
            json.dumps({"id": n, "text": texts[n]}) + "\n" for n in range(file * ROWS, (file + 1) * ROWS)
        )
        store.pipe(f"corpus/raw/{file:02}.jsonl", "".join(lines).encode())
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=1000, special_tokens=["<end>"], show_progress=False)
    tokenizer.train_from_iterator([*words, string.ascii_uppercase], trainer)
    tokenizer.save("tokenizer.json")
    Path("steps.py").write_text(STEP)


def start_run(name: str, output: object, **run: object) -> subprocess.Popen[bytes]:
    job = {
        "source": {"paths": "s3://corpus/raw/*.jsonl", "storage_options": S3},
        "steps": [
            {"map": "steps.py:step"},
            {"dedup": {"method": "near"}},
            {"tokenize": {"tokenizer": "tokenizer.json", "eos": "<end>"}},
            {"pack": {"length": 512}},
        ],
        "output": output,
        "run": run,
    }
    Path(f"{name}.yaml").write_text(json.dumps(job))
    return start(name, *SHARDWRIGHT, "run", f"{name}.yaml")


def finish(run: subprocess.Popen[bytes], what: str) -> None:
    wait_for(lambda: run.poll() is not None, what)
    check(run.returncode == 0, f"{what} ended with status {run.returncode}")


def run_and_cut(client: Client, store: s3fs.S3FileSystem, victim: Host, others: list[Host]) -> None:
    (victim.folder / "hold").touch()
    output = {"path": "s3://corpus/cache", "storage_options": S3}
    run = start_run("cluster", output, cluster=SCHEDULER, stall_timeout="30s")
    wait_for(lambda: victim.mapped_files() or run.poll() is not None, f"{victim.name} to begin a shard")
    held = victim.mapped_files()
    busy = [at for at, tasks in client.processing().items() if tasks and f"//{victim.address}:" in at]
    check(held and busy, f"{victim.name} holds no shard")
    victim.cut_off()
    cut = time.monotonic()
    check(run.poll() is None and not store.exists("corpus/cache/manifest.json"), "the cut came after the run")
    check(not answers(victim.address, int(busy[0].rpartition(":")[2])), f"{victim.name} still answers")
    (victim.folder / "hold").unlink()
    print(f"cut {victim.name} off in the middle of files {sorted(held)}", flush=True)

    finish(run, "the run on the cluster")
    print(f"the run ended {time.monotonic() - cut:.0f} s later:\n{Path('cluster.log').read_text()}")
    check(all(host.mapped_files() for host in others), "a host was given no work")
    redone = set().union(*(host.mapped_files() for host in others))
    check(redone == set(range(FILES)), f"the other hosts mapped only files {sorted(redone)}")
    check(not list(FOLDER.glob("mapped-*")), "a shard ran outside the three hosts")


def main() -> None:
    start_hub()
    hosts = [Host(number) for number in (1, 2, 3)]
    wait_for(lambda: answers(HUB, 8333) and answers(HUB, 8786), "the S3 server and the scheduler")
    write_inputs(store := s3fs.S3FileSystem(use_listings_cache=False, **S3))
    with Client(SCHEDULER) as client:
        wait_for(lambda: len(client.nthreads()) == len(hosts) * WORKERS_PER_HOST, "the workers")
        check(not any((host.folder / "steps.py").exists() for host in hosts), "a host shares our folder")
        run_and_cut(client, store, hosts[0], hosts[1:])
    finish(start("verify", *SHARDWRIGHT, "verify", "cluster.yaml"), "`verify`")
    finish(start_run("local", "cache"), "the local run")

    rows, expected = (
        [{column: list(values) for column, values in row.items()} for row in dataset]
        for dataset in (sw.open_dataset("s3://corpus/cache", storage_options=S3), sw.open_dataset("cache"))
    )
    check(expected and rows == expected, "the rows differ from the local run's")
    print(f"passed: the {len(rows):,} packed rows are those of a local run")


if __name__ == "__main__":
    if os.getpid() == 1:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Process 1 has no default handlers.
            signal.signal(number, lambda *_: os._exit(130))
        main()
    elif os.geteuid() or not all(map(shutil.which, ("unshare", "ip", "weed"))):
        sys.exit("This test needs Linux and root, and `unshare`, `ip` and SeaweedFS's `weed` on the PATH.")
    else:
        # However the first process of these namespaces ends, the kernel removes all that it made.
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv])
