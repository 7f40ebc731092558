PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
NEEDS_DATA = $(if $(DATA),,$(error name the folder of data sets: make $@ DATA=DIR))
QUICK_TESTS := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow"
END_TO_END := tests/test_project.py tests/cli tests/testing tests/training/test_workers.py

.PHONY: demo test test-end-to-end test-simulated-gpu test-slow fuzz cuda lint docs figures tutorials speed bench coverage default-model tables

demo: .venv/installed
	$(BIN)/python -m bayeskern.demo

test: .venv/installed-dev
	$(QUICK_TESTS) $(addprefix --ignore=,$(END_TO_END))

test-end-to-end: .venv/installed-dev
	$(QUICK_TESTS) $(END_TO_END)

test-simulated-gpu: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -p simulated_device --numprocesses 2 --dist loadgroup -m "cuda and not slow"

test-slow: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

fuzz: .venv/installed-dev
	$(BIN)/python tests/fuzz_files.py

cuda: .venv/installed-dev .venv/installed-bench
	$(BIN)/pytest -m cuda
	$(BIN)/python benchmarks/sparse_step.py --device cuda
	$(BIN)/python benchmarks/deep_step.py --device cuda
	$(BIN)/python benchmarks/exact_step.py --device cuda --cases 16000x1
	$(BIN)/python benchmarks/prediction.py --device cuda
	$(BIN)/python benchmarks/iterative.py --device cuda --rows 250000 --max-time 600 --sparse-time 60

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

# The pictures that the examples in the README and the manual draw.
figures: .venv/installed-dev
	$(BIN)/python docs/generators/examples.py $$(grep -rl --include='*.md' savefig README.md docs)

# RUN=--inplace stores the new outputs.
tutorials: .venv/installed-tutorials
	ls tutorials/*.ipynb | OMP_NUM_THREADS=1 TQDM_DISABLE=1 PYTHONWARNINGS=ignore:IProgress PATH="$(abspath $(BIN)):$$PATH" \
		xargs -n 1 -P 2 jupyter execute --timeout 300 $(RUN)

speed: .venv/installed-bench
	$(NEEDS_DATA)
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/exact_step.py
	$(BIN)/python benchmarks/sparse_step.py
	$(BIN)/python benchmarks/sparse_race.py --data "$(DATA)"
	$(BIN)/python benchmarks/deep_step.py
	$(BIN)/python benchmarks/against_commit.py
	$(BIN)/python benchmarks/operators.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/prediction.py
	$(BIN)/python benchmarks/limits.py
	$(BIN)/torchrun --nproc-per-node 2 --master-addr 127.0.0.1 benchmarks/workers.py
	$(BIN)/python benchmarks/iterative.py --data "$(DATA)"
	$(BIN)/python benchmarks/streaming.py tables --data "$(DATA)"
	$(BIN)/python benchmarks/streaming.py scaling --models deep --seconds 300
	$(BIN)/python benchmarks/streaming.py scaling --models sparse features "Bayesian MKL" --seconds 10

bench: .venv/installed-bench
	$(NEEDS_DATA)
	$(BIN)/python benchmarks/deep_gp.py --data "$(DATA)"
	$(BIN)/python benchmarks/depth.py --data "$(DATA)"
	$(BIN)/python benchmarks/mkl_speed.py --data "$(DATA)"
	$(BIN)/python benchmarks/mkl_memory.py
	$(BIN)/python benchmarks/views.py --data "$(DATA)"
	$(BIN)/python benchmarks/neighbours.py --data "$(DATA)"
	$(BIN)/python benchmarks/forecasts.py --data "$(DATA)"
	$(BIN)/python benchmarks/search.py --data "$(DATA)"
	$(BIN)/python benchmarks/targets.py --data "$(DATA)"
	$(BIN)/python benchmarks/outputs.py
	$(BIN)/python benchmarks/optimisation.py
	$(BIN)/python benchmarks/deep_kernel.py --data "$(DATA)"
	$(BIN)/python benchmarks/mnist.py --data "$(DATA)"
	$(BIN)/python benchmarks/structured.py --data "$(DATA)"
	$(BIN)/python benchmarks/ngrams.py --data "$(DATA)"
	$(BIN)/python benchmarks/self_check.py --data "$(DATA)"
	$(BIN)/python benchmarks/false_claims.py

coverage: .venv/installed
	$(BIN)/python benchmarks/coverage_sweep.py

default-model: .venv/installed-bench
	$(NEEDS_DATA)
	$(BIN)/python benchmarks/libraries.py --data "$(DATA)"
	$(BIN)/python benchmarks/real_tables.py --data "$(DATA)"
	$(BIN)/python benchmarks/default_model.py --data "$(DATA)"

tables: .venv/installed-bench
	$(NEEDS_DATA)
	$(BIN)/python benchmarks/published_tables.py --data "$(DATA)"

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed plugins/example/pyproject.toml
	$(INSTALL) ".[dev]" --editable plugins/example
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) ".[$*]"
	touch $@
