"""Which edits of the user's file change a function's key."""

import textwrap

import pytest

from shardwright.steps.user.code import UserCode

STEP = "def step(row): return {'score': 1}\n"


def keys(project, code, reference="steps.py:step", **others):
    """With `EDIT` in any of the files replaced by one number and by another."""
    found = []
    for number in "12":
        for name, text in {"steps": code, **others}.items():
            project.write(f"{name}.py", textwrap.dedent(text).replace("EDIT", number))
        found.append(UserCode(reference, project.folder).fingerprint())
    return found


@pytest.mark.parametrize(
    "other",
    [
        "def other(row): return EDIT",
        "def otherEDIT(row: dict[str, int], n=2 * 3) -> 'bool': pass",
        "def score(row): return step(row), EDIT",
        "async def other(): return globals(), EDIT",
        "class Other:\n    n = EDIT\n    @property\n    def f(self): return 1",
        "from dataclasses import dataclass as d\n@d(frozen=True)\nclass Other:\n    n: int = EDIT",
        "import functools\n@functools.cache\ndef other(): return EDIT",
        "LIMIT = 0.EDIT\nother = lambda row: row > LIMIT",
        "import re\nWORD = re.compile('EDIT', re.I)",
        "import os as osEDIT",
        "import numpy as np\nfrom transformers import pipeline\ndef other(): return np.e, pipeline, EDIT",
        "def other(): import helper",
        "def main(): return EDIT\nif __name__ == '__main__': main()",
        "'''Version EDIT.'''",
    ],
)
def test_code_that_the_function_cannot_reach_is_not_in_its_key(project, other):
    first, second = keys(project, f"{other}\n{STEP}", helper="N = EDIT")
    assert first == second
    project.write("steps.py", STEP)
    assert UserCode("steps.py:step", project.folder).fingerprint() == first


@pytest.mark.parametrize(
    "other",
    [
        "import torch\n@torch.no_grad()\ndef other(): return EDIT",
        "from torch import nn\nclass Other(nn.Module):\n    def forward(self): return EDIT",
        "from pydantic import BaseModel\nclass Row(BaseModel):\n    n: int = EDIT",
        "from pathlib import Path\nLIST = Path('EDIT.txt')",
    ],
)
def test_another_model_or_schema_in_the_file_may_be_edited(project, other):
    first, second = keys(project, f"{other}\n{STEP}")
    assert first == second


@pytest.mark.parametrize(
    "code",
    [
        "def a(): return EDIT\ndef b(): return a()\ndef step(row): return b()",
        "N = EDIT\nM = N\ndef step(row, n=M): pass",
        "def a(): return EDIT\nTABLE = {'a': a}\ndef step(row): return TABLE[row['kind']]()",
        "def a(): return EDIT\nclass step:\n    def __call__(self, row): return a()",
        "class A:\n    n = EDIT\nclass step(A): pass",
        "def step(row): pass\ndef step(row): return EDIT",
        "def a(row): return EDIT\nstep = a",
        "def a(): return EDIT\ndef step(row): return f'{a()}'",
        "def len(text): return EDIT\ndef step(row): return len(row)",
        "try:\n    import nowhere\nexcept ImportError:\n    N = EDIT\ndef step(row): return N",
        "from numpy import logEDIT0 as log\ndef step(row): return log(2)",
        # What runs on import.
        f"import pillow_pluginEDIT\n{STEP}",
        f"import torch\ntorch.manual_seed(EDIT)\n{STEP}",
        f"import random\nrandom.seed(EDIT)\n{STEP}",
        f"import os\nos.environ['N'] = 'EDIT'\n{STEP}",
        f"def setup():\n    global N\n    N = EDIT\nunused = setup()\n{STEP}",
        f"def setup(): return EDIT\ndef other(n=setup()): pass\n{STEP}",
        f"def setup(): return EDIT\ndef other(n: setup()): pass\n{STEP}",
        f"def setup(): return EDIT\nclass Other:\n    n = setup()\n{STEP}",
        "RULES = []\n@RULES.append\ndef a(): return EDIT\ndef step(row): return RULES",
        "RULES = []\nalias = RULES\nalias += [EDIT]\ndef step(row): return RULES",
        f"def property(f): f()\n@property\ndef a(): return EDIT\n{STEP}",
        f"from helper import *\n@staticmethod\ndef a(): return EDIT\n{STEP}",
        f"from .functools import cache\n@cache\ndef a(): return EDIT\n{STEP}",
        "class Rule:\n    def __init_subclass__(cls): pass\nclass A(Rule):\n    n = EDIT\nstep = Rule",
        "import collections\nIDS = collections.defaultdict(int)\nPAD = IDS['EDIT']\ndef step(row): len(IDS)",
        "def __getattr__(name): return lambda row: EDIT",
        f"if __name__ == '__main__': pass\nelse: N = EDIT\n{STEP}",
        # What uses a name without writing it as one.
        "def a(): return EDIT\ndef step(row): return globals()[row['f']]()",
        "def a(): return EDIT\nALL = vars()\ndef step(row): return ALL[row['f']]()",
        "def a(): return EDIT\ndef step(row): return eval(row['f'])",
        "from builtins import eval as run\ndef a(): return EDIT\ndef step(row): return run(row['f'])",
        "import sys as s\ndef a(): return EDIT\ndef step(row): return getattr(s.modules[__name__], row['f'])",
        "from sys import modules\ndef a(): return EDIT\ndef step(row): return modules[__name__].a()",
        "import importlib\ndef a(): return EDIT\ndef step(row): return importlib.import_module(__name__).a()",
        "def a(): return EDIT\ndef step(row): return getattr(step, '__globals__')[row['f']]",
        "import steps\ndef a(): return EDIT\ndef step(row): return getattr(steps, row['f'])",
        "import spy\ndef a(): return EDIT\ndef step(row): return spy.call('a')",
        "LIMIT = EDIT\ndef step(frame): return frame.query('score > @LIMIT')",
        "class A:\n    n = EDIT\nclass step:\n    a: 'A'",
        "'''EDIT'''\ndef step(row): return __doc__",
        "def step(row): import edited",
    ],
)
@pytest.mark.parametrize("reference", ["steps.py:step", "steps:step"])
def test_whatever_may_affect_the_function_is_in_its_key(project, code, reference):
    spy = "import sys\ndef call(name): return sys._getframe(1).f_globals[name]()"
    first, second = keys(project, code, reference, helper="", spy=spy, edited="N = EDIT")
    assert first != second


def test_class_that_only_a_pickle_names_is_in_the_key(project):
    code = "import joblib\nclass Model:\n    n = EDIT\ndef step(row): return joblib.load('model')"
    first, second = keys(project, code, "steps:step")
    assert first != second


def test_model_that_is_put_in_eval_mode_is_no_call_of_eval(project):
    first, second = keys(project, "def other(): return EDIT\ndef step(model): model.eval().modules()")
    assert first == second
