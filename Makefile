PYTHON ?= python3
BIN := .venv/bin

.PHONY: gate test lint setup

gate: setup
	$(BIN)/pytest -n auto --maxprocesses 4 --model pointpillars

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4 tests

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
