PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/train.stamp
	$(BIN)/roaddata demo demo --overwrite

test: lint
	$(BIN)/pytest -q -n 2

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/train.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[train]"
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[train,dev]"
	touch $@
