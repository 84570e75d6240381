# The tests on other Pythons, and under sanitizers.
.PHONY: check-all check-memory check-threads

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
