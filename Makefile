# uv finds or fetches the Python of .python-version. Where it is missing, it goes into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
BYTECODE ?= --compile-bytecode
INSTALL := $(UV) pip install $(BYTECODE) --quiet --python .venv --constraints constraints.txt

.PHONY: demo test test-slow lint benchmark reference constraints

demo: .venv/installed
	$(BIN)/flimctl demo

test: .venv/trainable
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-slow: .venv/trainable
	$(BIN)/pytest --numprocesses 2 -m slow

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/trainable
	$(INSTALL) --group peers
	$(BIN)/python -m benchmarks

reference: .venv/installed
	$(BIN)/python docs/reference.py

constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.14 --no-header --no-annotate \
		pyproject.toml --all-extras --group dev --group peers --output-file constraints.txt

.venv/installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(INSTALL) --editable '.[micro-manager,ni,nkt,queue]' --group dev
	touch $@

# TensorFlow is large, and only training a network needs it.
.venv/trainable: .venv/installed
	$(INSTALL) --editable '.[train]'
	touch $@

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
