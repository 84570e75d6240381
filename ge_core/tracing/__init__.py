"""The front end in which graphs are written by hand, or as NumPy code."""
