"""Real web text for the benchmarks of the web steps: `web_text.py CLONE > web.jsonl`, in the peers' Python.

CLONE is a checkout of github.com/Murrough-Foley/web-content-extraction-benchmark (CC-BY-4.0). Its 2,008
pages are extracted as FineWeb's were, which takes about two minutes.
"""

import gzip
import json
import sys
from pathlib import Path

import trafilatura

if __name__ == "__main__":
    pages = sorted(Path(sys.argv[1]).glob("*/html/*.gz"))
    if not pages:
        raise SystemExit(f"{sys.argv[1]} has no pages in dev/html or test/html")
    for page in pages:
        text = trafilatura.extract(
            gzip.decompress(page.read_bytes()), include_comments=False, favor_precision=True
        )
        if text:
            print(json.dumps({"id": page.name, "text": text}))
