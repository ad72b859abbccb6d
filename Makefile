PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := pip
INSTALL := $(BIN)/python -m $(PIP) install --quiet --constraint constraints.txt --editable
# The tests start over a hundred processes, and each would compile its modules again.
PYTEST := PYTHONDONTWRITEBYTECODE= MAKEFLAGS= $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: demo test lint pytest test-slow test-lowest stubs

demo: .venv/train.stamp
	$(BIN)/python examples/demo.py

test: lint pytest

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/dev.stamp
	$(PYTEST) -m "not slow"

test-slow: .venv/dev.stamp
	$(PYTEST) -m slow

# The serving tests, on the lowest versions that pyproject.toml admits.
test-lowest:
	$(PYTHON) -m venv build/lowest
	$(PYTHON) tests/lowest.py > build/lowest/requirements.txt
	build/lowest/bin/pip install --quiet --requirement build/lowest/requirements.txt
	build/lowest/bin/python -m pytest -q tests/deploy

# Stubs run only on their generator's release or later, so the oldest one writes them.
stubs:
	$(PYTHON) -m venv build/stubs
	build/stubs/bin/pip install --quiet grpcio-tools==1.80.0
	build/stubs/bin/python -m grpc_tools.protoc -Iprotos --python_out=. --pyi_out=. \
		--grpc_python_out=. protos/believer/v1/agent.proto

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
