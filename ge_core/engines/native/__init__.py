"""The `native` engine: users' compiled kernels."""
