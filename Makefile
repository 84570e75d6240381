# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet
found = $(shell find ge_core -name '$(1)')
KERNELS := $(call found,*.h) $(call found,*.[ch]pp)
CYTHON := $(call found,*.pyx) $(call found,*.pxd)

.PHONY: demo test zoo bench lint docs sdist clean

demo: $(VENV)/built $(VENV)/group-llvm
	$(BIN)/ge-core demo

PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 -p no:benchmark
LOOP_TESTS := $(addprefix tests/,tracing/test_control.py tracing/test_stream.py onnx/test_control.py)
test: $(VENV)/built $(VENV)/group-test
	$(PYTEST)
	$(PYTEST) --llvm=always -m "hypothesis or generated"
	$(PYTEST) --llvm=absent $(LOOP_TESTS) tests/compiler/test_in_place.py

# Real packages and exporters, which take several GB and more time than CI has.
zoo: $(VENV)/built $(VENV)/group-test $(VENV)/group-zoo
	$(BIN)/python -m pytest -q -p no:benchmark tests/zoo

# The two OpenBLAS overrides would keep NumPy from choosing its best kernels.
bench: $(VENV)/built $(VENV)/group-test $(VENV)/group-bench $(VENV)/group-zoo
	$(BIN)/python -m compileall -q ge_core
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 \
		$(BIN)/python -m pytest -q -rs bench --benchmark-quiet $(or $(BENCH),--publish)

lint: $(VENV)/built $(VENV)/group-test $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" $(BIN)/cython-lint $(CYTHON) $(wildcard tests/*/*.pyx examples/*/*.pyx)
	$(BIN)/clang-format --dry-run --Werror $(KERNELS) $(wildcard bench/peers/* tests/*/*.c examples/*/*.c)
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --allowlist tests/stubtest_allowlist.txt \
		$(subst /,.,$(basename $(call found,*.pyi)))

docs: $(VENV)/built $(VENV)/group-test
	$(BIN)/python docs/make_tables.py

sdist: $(VENV)/group-test
	rm -f dist/*.tar.gz && $(BIN)/python -m build --sdist --quiet

clean:
	rm -rf build dist $(call found,*.so) *.egg-info $(VENV)/built

include make/*.mk

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	touch $@

$(VENV)/group-%: pyproject.toml $(VENV)/created
	$(PIP) --group $*
	touch $@

$(VENV)/built: setup.py $(CYTHON) $(KERNELS) $(VENV)/group-build
	@echo "Compiling ge_core, which takes about a minute"
	$(PIP) --no-build-isolation --no-deps --editable .
	touch $@
