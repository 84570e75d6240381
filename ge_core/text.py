"""Shows users' names, durations and tables to people."""

from __future__ import annotations

from collections.abc import Container, Sequence

_WIDEST_CELL = 60


def printable(text: str) -> str:
    """With escapes for what a terminal would obey, or an encoder refuse."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def cell(text: str) -> str:
    """Short, and on one line. Exporters' names differ most at their ends, so the middle goes."""
    text, half = printable(text), (_WIDEST_CELL - 3) // 2
    return text if len(text) <= _WIDEST_CELL else f"{text[:half]}...{text[-half:]}"


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{round(seconds / scale, 2):.3g} {unit}"
    return f"{seconds:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], numeric: Container[int] = ()) -> str:
    """The columns at the positions in `numeric` are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            text.rjust(widths[position]) if position in numeric else text.ljust(widths[position])
            for position, text in enumerate(row)
        ).rstrip()
        for row in rows
    )
