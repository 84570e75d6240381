"""The `llvm` engine, which turns a region of a plan's tasks into machine code."""
