# A manylinux wheel in dist/, for this processor family and the Python of $(VENV).
.PHONY: wheel

MACHINE := $(shell uname -m)
CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge
# The variables that make setuptools use the C compiler $(1) and the C++ compiler $(2).
compilers = CC="$(1)" CXX="$(2)" LDSHARED="$(1) -shared"

# A wheel needs the glibc that it was linked against, so this toolchain brings an old one.
TOOLCHAIN := build/toolchain
TOOLCHAIN_PREFIX := $(abspath $(TOOLCHAIN))/bin/$(MACHINE)-conda-linux-gnu-
CONDA_PLATFORM := linux-$(MACHINE:x86_64=64)
$(TOOLCHAIN)/created:
	$(CONDA_CREATE) --prefix $(abspath $(@D)) \
		gxx_impl_$(CONDA_PLATFORM)=12 sysroot_$(CONDA_PLATFORM)=2.17
	touch $@

ifneq ($(shell command -v micromamba),)
wheel: $(TOOLCHAIN)/created
wheel: WHEEL_COMPILERS = $(call compilers,$(TOOLCHAIN_PREFIX)gcc,$(TOOLCHAIN_PREFIX)g++)
endif

# Overrides any -march that Python itself was built with, which setuptools would pass on.
OLDEST_PROCESSOR := -march=$(if $(filter x86_64,$(MACHINE)),x86-64,armv8-a)

# Compilers and Pythons add their own folders to an extension's search path, so patchelf clears it.
wheel: $(VENV)/group-wheel
	$(if $(WHEEL_COMPILERS),,@echo "With no micromamba, the wheel may need this machine's glibc")
	rm -rf build/$@ && mkdir -p build/$@
	$(WHEEL_COMPILERS) CPPFLAGS=$(OLDEST_PROCESSOR) $(BIN)/python -m build --quiet --outdir build/$@
	cd build/$@ && $(BIN)/wheel unpack --dest unpacked *.whl
	cd build/$@ && find unpacked -name '*.so' -exec $(BIN)/patchelf --remove-rpath {} +
	cd build/$@ && $(BIN)/wheel pack unpacked/*
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir build/$@/repaired build/$@/*.whl
	mkdir -p dist && cp build/$@/repaired/*.whl dist
