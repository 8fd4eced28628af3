PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
# The tests start many processes, and each would compile the source again without its cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest lint runtimes gpu-rehearsal gpu-check

demo: .venv/installed
	$(BIN)/kcnn demo

test: .venv/installed
	$(BIN)/pytest -n auto --dist worksteal -m "not rehearsal"

# This target tests the lowest version of each dependency that pyproject.toml allows. The test tools stay at their newest.
test-lowest:
	rm -rf $(LOWEST) && $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra hub --extra heic --extra video --no-strip-extras --output-file $(LOWEST)/versions.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --requirement $(LOWEST)/versions.txt --editable ".[dev]"
	$(LOWEST)/bin/pytest -n auto --dist worksteal -m "not rehearsal"

# mypy does not follow setuptools' package-dir, so it checks a folder of links in the installed shape.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/kcnn
	ln -s "$(CURDIR)"/kcnn/* "$(CURDIR)"/trainer "$(CURDIR)"/export "$(CURDIR)"/serve build/typed/kcnn/
	ln -s "$(CURDIR)"/benchmarks build/typed/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p kcnn -p benchmarks

# The other runtimes that the tests load exported models in. Without them, those tests are skipped.
runtimes: build/runtimes/installed

build/runtimes/installed: | .venv/installed
	rm -rf $(@D) && mkdir -p $(@D)/web
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --target $(@D)/python \
		onnxruntime==1.17.3 opencv-python-headless==4.10.0.84 numpy==1.26.4
	cd $(@D) && npm pack --silent onnxruntime-web@1.31.1 && tar xzf *.tgz -C web --strip-components 2 \
		package/dist/ort.wasm.bundle.min.mjs package/dist/ort-wasm-simd-threaded.wasm && rm *.tgz
	touch $@

# The GPU's code on stand-ins for a GPU. It needs none, and measures none.
gpu-rehearsal: .venv/installed
	$(BIN)/pytest -n auto --dist loadfile -m rehearsal

gpu-check: .venv/installed
	$(BIN)/python -m benchmarks.gpu_check

include benchmarks/figures.mk

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
