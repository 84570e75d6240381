"""The operators: a file for each family, which gives their attributes and shape rules."""
