# Needs only Python 3.11 or later. Each target sets up what it uses, in $(VENV).

VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PYTEST_ARGS ?= --numprocesses auto --maxprocesses 4 --dist loadfile
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)

# The tests start many processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install test test-slow lint format docs demo constraints

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) ## Install tfarchive and the development tools

test: $(INSTALLED) ## Run the tests, against a throwaway PostgreSQL server
	$(BIN)/python -m pytest $(PYTEST_ARGS) -m 'not slow'

test-slow: $(INSTALLED) ## Run the rest of the tests: browsers, kills, upgrades, S3 and whole trees
	$(BIN)/python -m pytest $(PYTEST_ARGS) -m slow

lint: $(INSTALLED) ## Check style, formatting and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(INSTALLED) ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(INSTALLED) ## Regenerate the SQL and command references
	$(BIN)/python -m scripts.references

demo: $(INSTALLED) ## Ingest the example runs into a throwaway archive, and query them
	@set -e; \
	unset TFARCHIVE_DB TFARCHIVE_REQUIRE_DB; \
	PATH="$$(cd $(BIN) && pwd):$$PATH"; \
	TFARCHIVE_HOME="$$(mktemp -d "$${TMPDIR:-/tmp}/tfarchive-demo.XXXXXX")"; \
	export PATH TFARCHIVE_HOME; \
	trap 'tfarchive db stop 2>/dev/null && rm -rf "$$TFARCHIVE_HOME"' EXIT; \
	trap 'exit 130' INT TERM HUP; \
	bash examples/demo.sh

constraints: | $(BIN)/pip ## Pin new dependencies in constraints.txt; with UPGRADE=1, renew every pin
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make constraints' \
		$(if $(UPGRADE),--upgrade) --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--constraint constraints.txt --editable '.[dev]'
	@touch $@

$(BIN)/pip:
	$(if $(PYTHON),,$(error No Python 3.11 or later was found: name one with PYTHON=/path/to/python))
	$(PYTHON) -m venv $(VENV)
