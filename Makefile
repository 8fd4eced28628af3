PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-check

demo: .venv/installed
	$(BIN)/kcnn demo

test: .venv/installed
	$(BIN)/pytest

# mypy does not follow setuptools' package-dir, so it checks a folder of links in the installed shape.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/kcnn
	ln -s "$(CURDIR)"/kcnn/* "$(CURDIR)"/trainer "$(CURDIR)"/export "$(CURDIR)"/serve build/typed/kcnn/
	ln -s "$(CURDIR)"/benchmarks build/typed/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p kcnn -p benchmarks

gpu-check: .venv/installed
	$(BIN)/python -m benchmarks.gpu_check

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
