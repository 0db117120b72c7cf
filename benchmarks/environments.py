"""Make `.bench/ours` and `.bench/peers`. Without compiled bytecode, imports would skew the ratios."""

import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BENCH = ROOT / ".bench"
TORCH = "torch==2.13.0"
PEERS = [
    "datasets",
    "transformers",
    "datatrove[io,processing]",
    "spacy",
    "xxhash<4",  # For datatrove's decontamination.
    "polars",
    "duckdb",
    "daft",
    "litdata",
    "s3fs",
]


def pip(name: str, *arguments: str) -> None:
    subprocess.run([BENCH / name / "bin/python", "-m", "pip", "--quiet", *arguments], check=True)


def uv(name: str, *arguments: str) -> None:
    """It installs many packages several times as fast as pip."""
    programs = BENCH / name / "bin"
    options = ["--quiet", "--compile-bytecode", "--python", programs / "python"]
    subprocess.run([programs / "uv", "pip", "install", *options, *arguments], check=True)


def main() -> None:
    for name, packages in (("ours", [f"{ROOT}[s3,web]", "transformers", "zstandard"]), ("peers", PEERS)):
        if not (BENCH / name / "ready").exists():
            venv.create(BENCH / name, with_pip=True)
            pip(name, "install", TORCH, "uv")
            uv(name, *packages)
            if name == "peers":
                # litdata wants it for images alone. Beside a CPU build of torch it breaks transformers.
                pip(name, "uninstall", "--yes", "torchvision")
            (BENCH / name / "ready").touch()
    pip("ours", "install", "--no-deps", "--force-reinstall", str(ROOT))


if __name__ == "__main__":
    main()
