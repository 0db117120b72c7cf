"""Raw training data in, a validated Arrow cache out.

The public API is the names in `__all__`, and for work pools the flow `flows.deployed.build`.
All else below this module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from shardwright.errors import ShardwrightError

if TYPE_CHECKING:
    from shardwright.api import load_dataset, run
    from shardwright.reading.dataset import Dataset
    from shardwright.reading.loader import Loader
    from shardwright.reading.mixing import concat, interleave
    from shardwright.reading.opening import open_dataset

__version__ = "0.2.0"
__all__ = [
    "Dataset",
    "Loader",
    "ShardwrightError",
    "concat",
    "interleave",
    "load_dataset",
    "open_dataset",
    "run",
]

# Imported on first use, so that `--help` and worker processes pay only for what they need.
_HOMES = {
    "Dataset": "reading.dataset",
    "Loader": "reading.loader",
    "concat": "reading.mixing",
    "interleave": "reading.mixing",
    "load_dataset": "api",
    "open_dataset": "reading.opening",
    "run": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'shardwright' has no attribute {name!r}")
        return getattr(import_module(f"shardwright.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
