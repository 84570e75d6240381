"""Random programs with state, branches and loops. Plain Python changes things between calls."""

import random

import numpy as np
import pytest

from tests.tracing.python.twins import Twins

PROLOGUE = """
class Box: pass
box, gain, table, log, counts = Box(), 0.5, np.arange(4.0), [], {"a": 0}
box.level, box.row, recent = 1.0, np.ones(4), collections.deque([0.0], 3)
def clamped(v):
    if v > 2: return 2.0
    return v if v > -2 else -2.0
def f(x, y, n):
    global gain
    a, b, v = 0.5, x[0], y + 1
"""
NUMBERS = ["a", "b", "gain", "box.level", "counts['a']", "recent[-1]", "n", "1.5"]
ARRAYS = ["x", "y", "v", "table", "box.row"]
CHANGES = [
    "gain = -gain",
    "table[1] += 1",
    "table = table[::-1].copy()",
    "box.level = 0.25",
    "box.row *= 0.5",
    "box.row = table",
    "counts['a'] = 3",
    "recent.append(0.75)",
    "log.clear()",
    "pass",
]


class Writer:
    def __init__(self, seed):
        self.rng, self.indices = random.Random(seed), ["0", "-1", "n"]

    def element(self):
        return f"{self.rng.choice(ARRAYS)}[{self.rng.choice(self.indices)}]"

    def number(self, depth=2):
        if not depth or self.rng.random() < 0.3:
            return self.rng.choice([self.rng.choice(NUMBERS), self.element()])
        forms = [
            "({} + {})",
            "({} - 0.5 * {})",
            "min({}, {})",
            "max({}, {})",
            "clamped({})",
            "float({})",
            "({} if {test} else {})",
        ]
        parts = self.number(depth - 1), self.number(depth - 1)
        return self.rng.choice(forms).format(*parts, test=self.test(depth - 1))

    def test(self, depth=1):
        if depth and self.rng.random() < 0.4:
            return f"({self.test(0)} {self.rng.choice(['and', 'or', 'and not'])} {self.test(0)})"
        return f"{self.number(0)} {self.rng.choice('<>')} {self.number(0)}"

    def simple(self, in_loop):
        array, other, number = self.rng.choice(ARRAYS), self.rng.choice(ARRAYS), self.number()
        choices = [
            f"{self.rng.choice(NUMBERS[:5])} = clamped({number})",
            f"{self.element()} = clamped({number})",
            f"{array}[1:] = {other}[:-1] * 0.5",
            f"{self.rng.choice(['v', 'box.row'])} = {other} * 0.5 + {self.number(0)} / 9",
            f"if {self.test()}: return {number}",
            f"if {self.test()}: {self.rng.choice(['break', 'continue']) if in_loop else 'a = b'}",
        ]
        appends = [f"log.append({number})", f"recent.append(clamped({number}))"]
        return self.rng.choice(choices + appends * (not in_loop))

    def block(self, depth, in_loop=False):
        for _ in range(self.rng.randint(1, 2) + (depth == 2)):
            kind = (
                self.rng.choice(["simple", "simple", "if", "for", "while"]) if depth else "simple"
            )
            if kind == "simple":
                yield self.simple(in_loop)
            elif kind == "if":
                yield f"if {self.test()}:"
                yield from self.indented(depth, in_loop)
                yield "else:"
                yield from self.indented(depth, in_loop)
            else:
                name = f"i{depth}"
                if kind == "for":
                    yield f"for {name} in range({self.rng.choice(['2', 'n', '60'])}):"
                else:
                    yield from (f"{name} = 0", f"while {name} < 5 and {self.test(0)}:")
                    yield f"    {name} += 1"
                self.indices.append(f"{name} % 4")
                yield from self.indented(depth, True)
                self.indices.pop()

    def indented(self, depth, in_loop):
        return [f"    {line}" for line in self.block(depth - 1, in_loop)]

    def program(self):
        return PROLOGUE + "\n".join(self.indented(3, False)) + "\n    return a, b, v * 1\n"


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program(seed):
    writer, rng = Writer(seed), np.random.default_rng(seed)
    twins = Twins(writer.program())
    for _ in range(8):
        x, y = rng.normal(size=(2, 4))
        twins(x.copy(), y.copy(), int(rng.integers(4)))
        twins.do(writer.rng.choice(CHANGES))
