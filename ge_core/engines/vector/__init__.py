"""The `vector` engine: our own SIMD kernels, and data movement."""
