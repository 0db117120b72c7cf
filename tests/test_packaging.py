import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_wheel_built_from_the_sdist_is_whole_and_runs_a_job(project, orchestra, monkeypatch):
    checkout = project.folder / "checkout"
    for folder in ("src", "flows", "tasks"):
        leftovers = shutil.ignore_patterns("*.egg-info", "__pycache__")
        shutil.copytree(ROOT / folder, checkout / folder, symlinks=True, ignore=leftovers)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", checkout], check=True
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("installed")
        modules = {name for name in wheel.namelist() if name.startswith("shardwright/")}
    package = checkout / "src/shardwright"
    sources = [*package.rglob("*"), *package.glob("flows/*"), *package.glob("tasks/*")]
    assert modules == {str(path.relative_to(package.parent)) for path in sources if path.is_file()}

    monkeypatch.setenv("PYTHONPATH", str(project.folder / "installed"))
    project.data(1, 1)
    project.mapping("import shardwright\ndef step(row): return {'from': shardwright.__file__}")
    project.cli("run", "job.yaml")
    assert project.rows()[0]["from"] == str(project.folder / "installed/shardwright/__init__.py")
