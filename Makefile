PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint lowest bench generated

demo: .venv/.base
	$(BIN)/glu size --d 4096
	$(BIN)/glu audit sample_configs/swiglu-llama.json
	$(BIN)/glu lint sample_configs --exit-zero

quick: .venv/.dev
	$(BIN)/pytest -n auto -m "not slow"

test: lint lowest
	$(BIN)/pytest -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The base install, with each dependency at the lowest version that it declares.
lowest: build/lowest/.ready
	build/lowest/bin/python -m tests.lowest.smoke

build/lowest/.ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python tests/lowest/requirements.py > $(@D)/pins.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/pins.txt --editable .
	touch $@

bench: .venv/.bench
	$(BIN)/python -m compileall -q glucli
	$(BIN)/python -m benchmarks

generated: .venv/.dev
	$(BIN)/python -m tests.checkpoints.class_modules
	$(BIN)/python -m tests.checkpoints.class_paths
	$(BIN)/python -m tests.configs.families.declare
	$(BIN)/python -m docs.generate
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
