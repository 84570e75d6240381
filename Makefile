# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet
found = $(shell find ge_core -name '$(1)')
KERNELS := $(call found,*.h) $(call found,*.[ch]pp)
CYTHON := $(call found,*.pyx) $(call found,*.pxd)

.PHONY: demo test zoo bench lint docs sdist clean check-all check-memory check-threads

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
bench: $(VENV)/built $(VENV)/group-test $(VENV)/group-bench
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
	rm -rf dist && $(BIN)/python -m build --sdist --quiet

clean:
	rm -rf build dist $(call found,*.so) *.egg-info $(VENV)/built

# Each check works in build/, on a copy of the tests that can't import the checkout's package.
check-all: check-memory check-threads check-python3.11 check-python3.12 check-python3.13

define copy_tests
	rm -rf build/$@ && mkdir -p build/$@ .cache && ln -s ../../.cache build/$@/.cache
	cp -R conftest.py pyproject.toml README.md docs examples tests build/$@
endef

# The oldest Python gets the oldest NumPy, and the others the newest. pip builds each one's wheel.
check-python%: PACKAGES = ../../dist/*.tar.gz
check-python3.11: PACKAGES = ../../dist/*.tar.gz "numpy==2.1.0"
check-python3.12: PACKAGES = "git+file://$(CURDIR)"
check-python%: sdist
	$(copy_tests)
	cd build/$@ && python$* -m venv env && env/bin/pip install --quiet "pip>=25.1"
	cd build/$@ && env/bin/pip install --quiet --group test $(PACKAGES)
	cd build/$@ && env/bin/pip freeze | grep -i "^numpy=" && env/bin/python -m pytest -q

MEMORY_SANITIZERS := address,undefined
define build_sanitized
	$(copy_tests)
	tar c --exclude='*.so' setup.py ge_core | tar x -C build/$@
	cd build/$@ && GE_CORE_SANITIZE=$(1) $(BIN)/python setup.py -q build_ext --inplace > build.log
endef
preloaded = env PYTHONPATH=$$PWD OPENBLAS_NUM_THREADS=1 \
	LD_PRELOAD="$(foreach name,$(1),$(shell $(CC) -print-file-name=$(name).so))"
SANITIZED_TESTS := $(BIN)/python -m pytest -q --capture=sys

# Python's own allocator would hide small blocks from it. Python frees little at exit.
check-memory: $(VENV)/group-test
	$(call build_sanitized,$(MEMORY_SANITIZERS))
	cd build/$@ && PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		$(call preloaded,libasan libstdc++) $(SANITIZED_TESTS) -m "not unsanitized"

# ThreadSanitizer can't follow a fork, or every address layout.
THREADED := $(addprefix tests/runtime/test_,parallel.py map.py submit.py subgraph_context.py profile.py)
check-threads: $(VENV)/group-test
	$(call build_sanitized,thread)
	cd build/$@ && TSAN_OPTIONS=halt_on_error=1:suppressions=$$PWD/tests/tsan_suppressions.txt \
		setarch -R $(call preloaded,libtsan) $(SANITIZED_TESTS) -k "not fork" $(THREADED)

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
