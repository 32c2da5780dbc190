PYTHON ?= python3
BIN := .venv/bin

.PHONY: compare test test-slow lint bench gpu results suite demo serve demo-runs

compare: .venv/.run
	$(BIN)/glimpsegym compare

demo: .venv/.run
	$(BIN)/glimpsegym demo

serve: .venv/.app
	$(BIN)/glimpsegym serve

test: .venv/.test
	$(BIN)/pytest -q -n 2

test-slow: .venv/.dev
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

bench: .venv/.run
	$(BIN)/python benchmarks/run.py

gpu: .venv/.test
	$(BIN)/python benchmarks/gpu.py

suite: .venv/.run
	$(BIN)/python benchmarks/suite.py $(ONLY) $(if $(STEPS),--steps $(STEPS)) $(if $(MINUTES),--minutes $(MINUTES))

results: .venv/.run
	$(BIN)/python benchmarks/results.py $(if $(TABLES),train $(TABLES))

demo-runs: .venv/.run
	$(BIN)/python benchmarks/demo_runs.py $(if $(STUDY),--study $(STUDY))

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.app .venv/.test .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@
