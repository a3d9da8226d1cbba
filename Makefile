PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-lowest lint bench

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[cluster,onnx,dev]'
	touch $@

demo: setup
	$(BIN)/foldwise demo

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The same tests with the lowest version of each dependency that pyproject.toml allows. Downloads several GB.
test-lowest: setup
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct --compile-bytecode --editable '.[cluster,onnx,test]'
	.venv-lowest/bin/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# See docs/benchmarks.md for ARGS.
bench: setup
	$(BIN)/python -m benchmarks.speed $(ARGS)
