"""Plain NumPy code that is traced in place of a library function whose own code can't be.

Unlike a rule, a substitute may branch on data. If it meets anything that has no native form, the
library's function runs as a Python kernel.
"""
