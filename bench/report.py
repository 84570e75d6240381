"""A run's figures, for the terminal, and as the tables and chart of docs/benchmarks.md."""

import platform
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from docs.make_tables import filled
from ge_core import isa
from ge_core.compiler.options import cpu_allowance
from ge_core.text import table

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
CHART = PAGE.with_name("speedups.svg")
PACKAGES = ["numpy", "onnxruntime", "numba", "jax", "numexpr", "dask"]
TITLES = "", "ge_core", "Peer", "", "Speed-up (quartiles)", "Target"


class Row(NamedTuple):
    section: str  # the name of its file, after test_
    title: str
    ours: str
    peer: str = ""
    theirs: str = ""
    speedup: float | None = None
    quartiles: str = ""
    verdict: str = ""

    def cells(self):
        speedup = "" if self.speedup is None else f"{self.speedup:,.2f}x {self.quartiles}".strip()
        return self.title, self.ours, self.peer, self.theirs, speedup, self.verdict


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
    return f"{machine()}\n{table([TITLES, *map(Row.cells, rows)])}"


def _as_markdown(rows):
    lines, previous = [TITLES, ["---"] * len(TITLES)], None
    for row in rows:
        cells = [text.replace("*", r"\*").strip() for text in row.cells()]
        lines.append(["", "", *cells[2:]] if cells[:2] == previous else cells)
        previous = cells[:2]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _draw(rows):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: row.speedup)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 8}):
        axes = Figure((9, 0.17 * len(rows) + 0.8), layout="constrained").subplots()
        bars = axes.barh(
            [f"{row.title}, vs {row.peer}" for row in rows],
            [row.speedup - 1 for row in rows],
            left=1,
            color=["#2b6cb0" if row.speedup >= 1 else "#c53030" for row in rows],
        )
        axes.bar_label(
            bars, [f"{row.speedup:,.{2 * (row.speedup < 10)}f}x" for row in rows], padding=3
        )
        axes.set(xscale="log", xlabel="The peer's time over ge_core's: below 1, ge_core is slower")
        axes.set_xlim(rows[0].speedup / 2.5, rows[-1].speedup * 2.5)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.axvline(1, color="black", linewidth=0.6)
        axes.margins(y=0.005)
        axes.figure.savefig(CHART, metadata={"Date": None})


def publish(rows):
    sections = {row.section: [] for row in rows}
    for row in rows:
        sections[row.section].append(row)
    parts = {name: _as_markdown(found) for name, found in sections.items()}
    parts.setdefault("avx2", "Not measured: this processor has no AVX-512.")
    PAGE.write_text(filled(PAGE, {**parts, "machine": f"{machine()}."}), "utf-8")
    _draw([row for row in rows if row.speedup and row.section != "threads"])
