# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
KERNELS := $(wildcard ge_core/kernels/* ge_core/include/*.h)
CYTHON := $(wildcard ge_core/*.pyx ge_core/*.pxd)

.PHONY: demo test bench lint docs clean check-threads

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/built $(VENV)/group-test
	$(BIN)/python -m pytest -q

# The two OpenBLAS overrides would keep NumPy from choosing its best kernels.
bench: $(VENV)/built $(VENV)/group-test $(VENV)/group-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 \
		$(BIN)/python -m pytest -q -rs bench --benchmark-quiet $(BENCH)

lint: $(VENV)/built $(VENV)/group-test $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" $(BIN)/cython-lint $(CYTHON) $(wildcard tests/*/*.pyx examples/*/*.pyx)
	$(BIN)/clang-format --dry-run --Werror $(KERNELS) $(wildcard bench/peers/* tests/*/*.c examples/*/*.c)
	$(BIN)/mypy

# A copy of the tree is built with ThreadSanitizer. It can't follow a fork, or every address layout.
THREADED := $(addprefix tests/runtime/test_,parallel.py map.py submit.py subgraph_context.py)
check-threads: $(VENV)/group-build $(VENV)/group-test
	mkdir -p build/tsan
	tar c --exclude='*.so' setup.py pyproject.toml README.md tests ge_core | tar x -C build/tsan
	cd build/tsan && GE_CORE_SANITIZE=thread $(abspath $(BIN))/python setup.py -q build_ext --inplace
	cd build/tsan && PYTHONPATH=$$PWD OPENBLAS_NUM_THREADS=1 TSAN_OPTIONS=halt_on_error=1 \
		setarch -R env LD_PRELOAD=$$($(CC) -print-file-name=libtsan.so) \
		$(abspath $(BIN))/python -m pytest -q --capture=sys -k "not fork" $(THREADED)

docs: $(VENV)/built
	$(BIN)/python docs/make_tables.py

clean:
	rm -rf build ge_core/*.so *.egg-info $(VENV)/built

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
