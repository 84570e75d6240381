"""Rewrites the lists in operations.md from the code. `make docs` runs it, and a test checks it."""

import re
import textwrap
from pathlib import Path

import ge_core.tracing.functions.built_in
import ge_core.tracing.functions.fft  # noqa: F401 (tracing loads it only when it meets np.fft)
from ge_core.onnx.importer import EXPANSIONS
from ge_core.ops.built_in import BUILT_IN
from ge_core.tracing.dispatch import RULES, UFUNC_RULES, name_of
from ge_core.tracing.functions.indexing import COMBINING

PAGE = Path(__file__).with_name("operations.md")
HOMES = {
    "np.linalg.": "`np.linalg`",
    "np.fft.": "`np.fft`",
    "np.": "`np`",
    "math.": "`math`",
    ".": "Methods and attributes",
}


def function_table() -> str:
    groups: dict[str, set[str]] = {title: set() for title in sorted(HOMES.values(), key=len)}
    for name in map(name_of, RULES):
        if prefix := next((prefix for prefix in HOMES if name.startswith(prefix)), None):
            groups[HOMES[prefix]].add(name.rpartition(".")[2])
    groups["`np`"] |= {"matvec", "vecmat"}  # NumPy 2.1 lacks them, and must give the same page
    groups["Methods of any ufunc"] = UFUNC_RULES.keys() - {"__call__", "at"}
    groups["Ufuncs with `at`"] = {ufunc.__name__ for ufunc in COMBINING}
    rows = [f"| {title} | {', '.join(sorted(names))} |" for title, names in groups.items()]
    return "\n".join(["| From | Names |", "|---|---|", *rows])


def filled(page: Path, parts: dict[str, str]) -> str:
    """The page, with each part between the comments that name it and end it."""
    return re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?(\n<!-- end -->)",
        lambda found: found[1] + parts[found[2]] + found[3],
        page.read_text("utf-8"),
    )


def current_page() -> str:
    lists = {
        "operators": textwrap.fill(
            ", ".join(
                sorted({*(op.name for op in BUILT_IN), *EXPANSIONS[""], *EXPANSIONS["ai.onnx.ml"]})
            ),
            100,
        ),
        "microsoft": textwrap.fill(", ".join(sorted(EXPANSIONS["com.microsoft"])), 100),
        "functions": function_table(),
    }
    return filled(PAGE, lists)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
