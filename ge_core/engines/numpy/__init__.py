"""The `numpy` engine: NumPy's compiled inner loops, called without the interpreter."""
