"""The SIMD kernels, which are C++, and are built once for each instruction set."""
