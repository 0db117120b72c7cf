import subprocess
import sys
from pathlib import Path

import pytest

from support.sources import blocks_of, load, write

READ = """
import sys
from support.sources import *

source = Source(paths=sys.argv[1])
shape, rows = Shape(), 0
for block in read_blocks(cut(listed(sys.argv[1]).files[0], source, 1 << 40)[0], source, Loaded(False)):
    block.observe(shape)
    rows += block.to_table(source_schema(shape, source)).num_rows
print(rows, "pandas" in sys.modules)
"""


def test_clean_csv_does_not_pay_for_importing_pandas(tmp_path):
    path = write(tmp_path / "a.csv", 'id,ok,score,text\n1,true,,"a ""b"""\n2,,0.30000000000000004,\n')
    tests = Path(__file__).parents[1]
    said = subprocess.check_output([sys.executable, "-c", READ, path], cwd=tests, text=True)
    assert said.split() == ["2", "False"]


@pytest.mark.parametrize("size", [8, 40, 1 << 20])
def test_doubled_quotes_do_not_shift_the_cells_around_them(tmp_path, size):
    texts = ['"', None, "", '""é,\n"', "plain", 'end"', None]
    cells = ["" if text is None else '"{}"'.format(text.replace('"', '""')) for text in texts]
    lines = [f"{a},x,{b}\n" for a, b in zip(cells, cells[::-1], strict=True)]
    with blocks_of(size):
        rows = load(str(write(tmp_path / "a.csv", "a,m,b\n" + "".join(lines)))).rows
    assert rows == [{"a": a, "m": "x", "b": b} for a, b in zip(texts, texts[::-1], strict=True)]
