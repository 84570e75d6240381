"""A run's figures, for the terminal, and as the tables and charts of docs/benchmarks.md.

`python -m bench.report FILE...` publishes the rows that runs have saved with `--save-rows`.
"""

import argparse
import json
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from bench import charts
from docs.make_tables import filled
from ge_core import isa
from ge_core.compiler.options import cpu_allowance
from ge_core.text import table

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
PACKAGES = ["numpy", "onnxruntime", "numba", "jax", "numexpr", "dask"]
HEADINGS = "Case", "ge_core", "Peer", "Peer's figure", "Speed-up (quartiles)"
# For each section, a pattern for the titles whose case another section measures too. The page
# gives each figure once, so only the terminal shows these rows.
REPEATED = {
    "onnx": r"(Digits MLP|Silero VAD), \d threads?",  # in models and threads
    "loops": r"MLP, 20,000 random batch sizes, from cold|  growth over the last 10,000",  # in sizes
    "threads": r"2 threads: .*, exported",  # in onnx
}


class Row(NamedTuple):
    section: str  # the name of its file, after test_
    title: str  # indented if the row adds a detail to the row before it
    ours: str
    peer: str = ""
    theirs: str = ""
    speedup: float | None = None
    quartiles: str = ""
    verdict: str = ""  # whether it meets its target, for the terminal only

    def cells(self):
        speedup = "" if self.speedup is None else f"{self.speedup:,.2f}x {self.quartiles}".strip()
        return self.title, self.ours, self.peer, self.theirs, speedup


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.machine()}, {cpu_allowance()} cores, "
        f"{isa.CHOSEN} kernels, Python {platform.python_version()},\n"
        + ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES)
    )


def as_text(rows):
    lines = [(*HEADINGS, "Target"), *((*row.cells(), row.verdict) for row in rows)]
    return f"{machine()}\n{table(lines)}"


def save(rows, path):
    path.write_text(json.dumps(rows), "utf-8")


def load(paths):
    """The rows in these files. A later file replaces each section for which it has any row."""
    rows = []
    for path in paths:
        newer = [*map(Row._make, json.loads(path.read_text("utf-8")))]
        replaced = {row.section for row in newer}
        rows = [row for row in rows if row.section not in replaced] + newer
    return rows


def _as_markdown(rows):
    """A table without empty columns, in which each case comes once, with all its peers."""
    cases = {}
    for position, row in enumerate(rows):
        cases.setdefault(position if row.title.startswith(" ") else row.title, []).append(row)
    lines = []
    for first, *others in cases.values():
        lines += [first.cells(), *(("", "", *row.cells()[2:]) for row in others)]
    columns = [
        (heading, "---", *(re.sub("^ +", "&emsp;", text).replace("*", r"\*") for text in column))
        for heading, *column in zip(HEADINGS, *lines, strict=True)
        if any(column)
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))


def _tables(rows):
    sections = {}
    for row in rows:
        sections.setdefault(row.section, []).append(row)
    return {name: _as_markdown(found) for name, found in sections.items()}


def _is_repeated(row):
    return row.section in REPEATED and re.fullmatch(REPEATED[row.section], row.title)


def publish(rows):
    """Rewrites the page and its charts. A missing row is a LookupError, before any writing."""
    rows = [row for row in rows if not _is_repeated(row)]
    links = (f"![{chart.question}](charts/{chart.name}.svg)" for chart in charts.CHARTS)
    parts = {
        "machine": f"{machine()}.",
        "charts": "\n\n".join(links),
        "avx2": "Not measured: this processor has no AVX-512.",
        **_tables(rows),
    }
    places = {*re.findall(r"<!-- (\w+) -->", PAGE.read_text("utf-8"))} - {"end"}
    if missing := sorted(places - parts.keys()):
        raise LookupError(f"there are no rows for these sections: {', '.join(missing)}")
    if homeless := sorted(parts.keys() - places):
        raise LookupError(f"{PAGE.name} has no place for these sections: {', '.join(homeless)}")
    speedups = [[charts.speedup_of(bar, rows) for bar in chart.bars] for chart in charts.CHARTS]
    for chart, values in zip(charts.CHARTS, speedups, strict=True):
        charts.draw(chart, values, PAGE.parent / "charts" / f"{chart.name}.svg")
    PAGE.write_text(filled(PAGE, parts), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=f"Rewrites docs/{PAGE.name} from saved rows.")
    parser.add_argument(
        "files", nargs="+", type=Path, help="from --save-rows; later ones replace their sections"
    )
    try:
        publish(load(parser.parse_args().files))
    except (LookupError, OSError) as error:
        parser.exit(1, f"Can't publish: {error}\n")


if __name__ == "__main__":
    main()
