PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

run: .venv/.installed
	$(BIN)/meta-train $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed
