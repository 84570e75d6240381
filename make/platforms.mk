# The kernels' tests on the wheel, with Clang, and on AArch64. docs/platforms.md has the results.
.PHONY: check-wheel check-clang check-aarch64

KERNEL_TESTS := tests/engines tests/ops tests/runtime/test_float_mode.py \
	tests/compiler/test_fusion.py tests/tracing/test_numbers.py \
	$(addprefix tests/onnx/test_,operators.py quantised.py narrow.py ml_trees.py ml_neighbours.py)

# Builds a copy of the package with the C compiler $(1), the C++ compiler $(2), the flags $(3) and
# the variables $(4). Any warning fails it. The tests compile their own kernels with bin/cc.
define build_with
	$(copy_tests)
	tar c --exclude='*.so' setup.py ge_core | tar x -C build/$@
	cd build/$@ && $(call compilers,$(1),$(2)) CPPFLAGS="-Wall -Werror $(3)" $(4) \
		$(BIN)/python setup.py -q build_ext --inplace > build.log
	mkdir build/$@/bin && printf '#!/bin/sh\nexec $(1) "$$@"\n' > build/$@/bin/cc
	chmod +x build/$@/bin/cc
endef

# The only programs on the path are the new environment's, so nothing can be compiled.
check-wheel: wheel $(VENV)/group-test
	$(copy_tests)
	cd build/$@ && $(BIN)/python -m venv env
	cd build/$@ && PATH=$$PWD/env/bin pip install --quiet --only-binary :all: ../wheel/repaired/*.whl
	cd build/$@ && PATH=$$PWD/env/bin ge-core demo
	cd build/$@ && ln -s env/lib/python*/site-packages/ge_core .
	cd build/$@ && readelf --dynamic $$(find ge_core/ -name '*.so') > dynamic.txt
	! grep -E 'RPATH|RUNPATH' build/$@/dynamic.txt
	cd build/$@ && PYTHONPATH=$$PWD $(BIN)/python -m pytest -q tests/test_import.py $(KERNEL_TESTS)

CLANG ?= clang
check-clang: $(VENV)/group-test
	$(call build_with,$(CLANG),$(subst clang,clang++,$(CLANG)))
	cd build/$@ && PATH="$$PWD/bin:$$PATH" PYTHONPATH=$$PWD \
		$(BIN)/python -m pytest -q $(KERNEL_TESTS) tests/runtime

# qemu looks for each file under this folder first. It has AArch64's C library, and a /proc/cpuinfo
# for a Cortex-A72, with NEON and nothing newer. onnxruntime crashes if it reads an x86 one.
ARM_ROOT := $(abspath build/root-aarch64)
QEMU := qemu-aarch64 -cpu cortex-a72 -L $(ARM_ROOT)
CORTEX_A72 := Features : fp asimd\nCPU implementer : 0x41\nCPU architecture : 8\nCPU variant : 0x0
CORTEX_A72 := $(CORTEX_A72)\nCPU part : 0xd08\nCPU revision : 3
$(ARM_ROOT)/proc/cpuinfo:
	mkdir -p $(@D) && ln -sfn /usr/aarch64-linux-gnu/lib $(ARM_ROOT)/lib
	printf 'processor : %s\n$(CORTEX_A72)\n\n' $$(seq 0 $$(($$(nproc --all) - 1))) > $@

# A Python for AArch64. Its bin/emulated starts it under qemu, and is its sys.executable, so that
# tests can start another.
ARM := $(abspath build/python-aarch64)
ARM_VERSION := 3.11
ARM_PACKAGES := $(ARM)/lib/python$(ARM_VERSION)/site-packages
$(ARM)/bin/emulated: pyproject.toml $(VENV)/created | $(ARM_ROOT)/proc/cpuinfo
	rm -rf $(ARM) && $(CONDA_CREATE) --prefix $(ARM) --platform linux-aarch64 python=$(ARM_VERSION)
	$(PIP) --group kernel-test --target $(ARM_PACKAGES) --upgrade --python-version $(ARM_VERSION) \
		--only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
	printf '#!/bin/sh\nexec $(QEMU) -0 "$$0" $(ARM)/bin/python "$$@"\n' > $@ && chmod +x $@

# This machine's Python runs the build, with the other's headers and file names.
ARM_HEADERS := -I$(ARM)/include/python$(ARM_VERSION) -I$(ARM_PACKAGES)/numpy/_core/include
ARM_NAMES := _PYTHON_HOST_PLATFORM=linux-aarch64 \
	SETUPTOOLS_EXT_SUFFIX=.cpython-$(subst .,,$(ARM_VERSION))-aarch64-linux-gnu.so
# Each of these would take minutes under qemu, mostly to plan or to compile.
SLOW_TESTS := tests/ops/test_open_sizes.py $(addprefix tests/engines/,test_turns.py \
	test_native.py::test_a_numba_function_over_arrays \
	llvm/test_life.py llvm/test_loops.py::test_random_loops \
	llvm/test_loops.py::test_index_loops_with_checks_are_one_region_and_fail_alike)
check-aarch64: $(VENV)/group-build $(ARM)/bin/emulated
	$(call build_with,aarch64-linux-gnu-gcc,aarch64-linux-gnu-g++,$(ARM_HEADERS),$(ARM_NAMES))
	cd build/$@ && env -u OPENBLAS_CORETYPE PATH="$$PWD/bin:$$PATH" PYTHONPATH=$$PWD \
		$(ARM)/bin/emulated -m pytest -q $(KERNEL_TESTS) $(addprefix --deselect ,$(SLOW_TESTS))
