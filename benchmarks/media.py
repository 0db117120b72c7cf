"""WebDataset beside a bare `tarfile` loop, and a folder of small files beside `datasets`.

`media.py [SAMPLES] [FILES]`. Each tool is timed as a whole process.
"""

import io
import json
import random
import shutil
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

TARS = 8
IMAGE_BYTES = 8000
FILE_BYTES = 2000


def write_tars(folder: Path, samples: int) -> None:
    """As the webdataset library does: its fractional mtime gives each member a PAX header."""
    rng = random.Random(0)
    folder.mkdir(parents=True)
    for part in range(TARS):
        with tarfile.open(folder / f"{part:05}.tar", "w") as tar:
            for number in range(samples * part // TARS, samples * (part + 1) // TARS):
                members = {
                    "jpg": rng.randbytes(IMAGE_BYTES),
                    "json": json.dumps({"id": number, "score": rng.random()}).encode(),
                    "txt": f"a picture of thing {number}".encode(),
                }
                for ending, data in members.items():
                    info = tarfile.TarInfo(f"{number:09}.{ending}")
                    info.size, info.mtime = len(data), 1.5
                    tar.addfile(info, io.BytesIO(data))


def write_files(folder: Path, count: int) -> None:
    rng = random.Random(0)
    for number in range(count):
        if number % 1000 == 0:
            (folder / f"{number // 1000:04}").mkdir(parents=True)
        (folder / f"{number // 1000:04}/{number}.jpg").write_bytes(rng.randbytes(FILE_BYTES))


def tarfile_loop(folder: Path) -> int:
    """Reads each member, and decodes and writes nothing."""
    keys = set()
    for path in sorted(folder.iterdir()):
        with tarfile.open(path) as tar:
            for info in tar:
                if member := tar.extractfile(info):
                    member.read()
                    keys.add(info.name.partition(".")[0])
    return len(keys)


def image_folder(folder: Path, output: str) -> int:
    """It stores only each file's path, where shardwright stores its bytes too."""
    import datasets

    return len(datasets.load_dataset("imagefolder", data_dir=str(folder), split="train", cache_dir=output))


def main(samples: int = 100_000, files: int = 100_000) -> None:
    from run import table
    from timing import BENCH, DATA, OUTPUT, Tool, clear_output, measure, ours

    (BENCH / "jobs").mkdir(parents=True, exist_ok=True)
    peers, folder = BENCH / "peers/bin/python", DATA / "media"
    quiet = {"HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_OFFLINE": "1"}
    for title, write, count, peer in (
        ("WebDataset", write_tars, samples, "tarfile"),
        ("A folder of small files", write_files, files, "datasets"),
    ):
        shutil.rmtree(folder, ignore_errors=True)
        write(folder, count)
        tool = ours(folder, name="shardwright --direct")
        command = [peers if peers.exists() else sys.executable, __file__, peer, folder, OUTPUT]
        timings = measure(
            replace(tool, command=[*tool.command, "--direct"]), Tool(peer, command, quiet, folder)
        )
        if any(timing.printed["rows"] != count for timing in timings):
            raise SystemExit(f"{title}: a tool did not give {count:,} rows")
        table(title, timings, [count] * 2, "rows")
    shutil.rmtree(folder)
    clear_output()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["tarfile", source, _]:
            print(json.dumps({"rows": tarfile_loop(Path(source))}))
        case ["datasets", source, cache]:
            print(json.dumps({"rows": image_folder(Path(source), cache)}))
        case counts:
            main(*map(int, counts))
