PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
NEEDS_DATA = $(if $(DATA),,$(error name the folder of data sets: make $@ DATA=DIR))

.PHONY: demo test test-cuda lint bench tables

demo: .venv/installed
	$(BIN)/python -m bayeskern.demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

test-cuda: .venv/installed-dev
	$(BIN)/pytest -m cuda

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(NEEDS_DATA)
	$(BIN)/python benchmarks/exact_step.py
	$(BIN)/python benchmarks/deep_gp.py --data "$(DATA)"
	$(BIN)/python benchmarks/mkl_speed.py --data "$(DATA)"
	$(BIN)/python benchmarks/mkl_memory.py
	$(BIN)/python benchmarks/deep_kernel.py --data "$(DATA)"
	$(BIN)/python benchmarks/mnist.py --data "$(DATA)"
	$(BIN)/python benchmarks/structured.py --data "$(DATA)"
	$(BIN)/python benchmarks/ngrams.py --data "$(DATA)"

tables: .venv/installed-bench
	$(NEEDS_DATA)
	$(BIN)/python benchmarks/published_tables.py --data "$(DATA)"

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) ".[$*]"
	touch $@
