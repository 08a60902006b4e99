PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint bench generated

demo: .venv/.base
	$(BIN)/glu size --d 4096
	$(BIN)/glu audit sample_configs/swiglu-llama.json
	$(BIN)/glu lint sample_configs --exit-zero

quick: .venv/.dev
	$(BIN)/pytest -n auto -m "not slow"

test: lint
	$(BIN)/pytest -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m compileall -q glucli
	$(BIN)/python -m benchmarks

generated: .venv/.dev
	$(BIN)/python docs/generate.py
	$(BIN)/python schemas/generate.py
	$(BIN)/pytest --quiet tests/snapshots --snapshot-update

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q glucli
	touch $@

.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
