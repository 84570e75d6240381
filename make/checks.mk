# The tests on other Pythons, and under sanitizers.
.PHONY: check-all check-memory check-threads check-free-threads

# Each check works in build/, on a copy of the tests that can't import the checkout's package.
check-all: check-memory check-threads check-free-threads
check-all: $(addprefix check-python,3.11 3.12 3.13 3.14 3.14t)

define copy_tests
	rm -rf build/$@ && mkdir -p build/$@ .cache && ln -s ../../.cache build/$@/.cache
	cp -R conftest.py pyproject.toml README.md docs examples tests build/$@
endef

define make_environment
	cd build/$@ && $(1) -m venv env && env/bin/pip install --quiet "pip>=25.1"
	cd build/$@ && env/bin/pip install --quiet $(2)
endef

# The oldest Python gets the oldest NumPy, and the others the newest. pip builds each one's wheel.
# The leak tests have a process of their own, since without the GIL a collection walks every object.
check-python%: PACKAGES = ../../dist/*.tar.gz
check-python3.11: PACKAGES = ../../dist/*.tar.gz "numpy==2.1.0"
check-python3.12: PACKAGES = "git+file://$(CURDIR)"
check-python%: TOOLS = --group test
check-python3.14t: TOOLS = --group free-threaded-test
check-python3.14t: export PYTEST_ADDOPTS = --ignore=tests/test_greenlets.py
check-python%: sdist
	$(copy_tests)
	$(call make_environment,python$*,$(TOOLS) $(PACKAGES))
	cd build/$@ && env/bin/pip freeze | grep -i "^numpy="
	cd build/$@ && env/bin/python -m pytest -q --ignore tests/test_leaks.py
	cd build/$@ && env/bin/python -m pytest -q tests/test_leaks.py

MEMORY_SANITIZERS := address,undefined
define build_sanitized
	tar c --exclude='*.so' setup.py ge_core | tar x -C build/$@
	cd build/$@ && GE_CORE_SANITIZE=$(1) $(2) setup.py -q build_ext --inplace > build.log
endef
preloaded = env PYTHONPATH=$$PWD OPENBLAS_NUM_THREADS=1 \
	LD_PRELOAD="$(foreach name,$(1),$(shell $(CC) -print-file-name=$(name).so))"
SANITIZED_TESTS := -m pytest -q --capture=sys

# Python's own allocator would hide small blocks from it. Python frees little at exit.
check-memory: $(VENV)/group-test
	$(copy_tests)
	$(call build_sanitized,$(MEMORY_SANITIZERS),$(BIN)/python)
	cd build/$@ && PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		$(call preloaded,libasan libstdc++) $(BIN)/python $(SANITIZED_TESTS) -m "not unsanitized"

# ThreadSanitizer can't follow a fork, or every address layout.
THREADED := parallel map submit subgraph_context profile races
define test_threads
	cd build/$@ && TSAN_OPTIONS=halt_on_error=1:suppressions=$$PWD/tests/tsan_suppressions.txt$(2) \
		setarch -R $(call preloaded,libtsan) $(1) $(SANITIZED_TESTS) -k "not fork" \
		$(THREADED:%=tests/runtime/test_%.py)
endef
check-threads: $(VENV)/group-test
	$(copy_tests)
	$(call build_sanitized,thread,$(BIN)/python)
	$(call test_threads,$(BIN)/python)

# The interpreter isn't sanitized, so a header describes its locks, and its own calls of the C
# library are left out.
check-free-threads:
	$(copy_tests)
	$(call make_environment,python3.14t,--group free-threaded-test)
	$(call build_sanitized,thread,CPPFLAGS="-include tests/tsan_interpreter.h" env/bin/python)
	$(call test_threads,env/bin/python,:ignore_noninstrumented_modules=1)
