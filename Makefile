PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-quick lint docs docs-serve gpu-check slurm-check

run: .venv/.installed
	$(BIN)/meta-train $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

test-quick: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m "not slow" $(ARGS)

gpu-check: .venv/.installed-dev
	$(BIN)/pip install --quiet higher
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

slurm-check: .venv/.installed-dev
	$(BIN)/python benchmarks/slurm_check.py $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/mkdocs build

docs-serve: .venv/.installed-dev
	$(BIN)/mkdocs serve

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed
