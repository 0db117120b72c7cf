PYTHON ?= python3
VENV := .venv
PIP := $(VENV)/bin/python -m pip
# It installs the tests' 250 packages several times as fast as pip.
UV := $(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(VENV)/bin/python
# transformers holds tokenizers below 1.0, so the tests find that version in a folder of its own.
TOKENIZERS_1 := $(VENV)/tokenizers-1

.PHONY: demo test lint bench chaos cluster-test

demo: $(VENV)/installed
	$(VENV)/bin/shardwright run configs/demo.yaml
	$(VENV)/bin/shardwright info configs/cache/demo
	$(VENV)/bin/python configs/read_demo.py

test: $(VENV)/installed-dev
	SHARDWRIGHT_TEST_TOKENIZERS_1=$(CURDIR)/$(TOKENIZERS_1) $(VENV)/bin/python -m pytest -n 2 --dist loadgroup $(TESTS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict src
	$(VENV)/bin/lint-imports --no-cache

bench:
	$(PYTHON) benchmarks/environments.py
	.bench/ours/bin/python benchmarks/run.py $(ONLY)

chaos: $(VENV)/installed-dev
	$(VENV)/bin/python benchmarks/chaos.py $(ARGS)

cluster-test: $(VENV)/installed-dev
	PATH="$(CURDIR)/.tools/seaweedfs/bin:$$PATH" $(VENV)/bin/python tests/cluster/three_hosts.py

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/bin/python
	$(PIP) install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(VENV)/bin/python
	$(PIP) install --quiet torch==2.13.0 uv
	$(UV) --editable '.[dev]'
	$(UV) --no-deps --upgrade --target $(TOKENIZERS_1) 'tokenizers>=1,<2'
	touch $@ $(VENV)/installed
