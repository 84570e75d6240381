"""Ufuncs for the jobs that NumPy has none for. The `numpy` engine runs them like any other."""
