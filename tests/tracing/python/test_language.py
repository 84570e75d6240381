"""Python's operators, builtins and statements mean on data what they mean in Python."""

import textwrap

import numpy as np
import pytest

from tests.tracing.python.twins import Twins

# Of a vector x, an int a, a positive int b and a float u.
EXPRESSIONS = """
a ^ b, a | b, a & b, ~a, -a, a << 2, a >> 1, a // b, a % b, divmod(a, b), a ** 2, abs(a),
pow(a, 2, 7),
a < b <= 5, a == b != 3, not a, a and b, a or b, a is None, a in (1, 2, 3), a not in [b, 2],
u in x,
round(u), round(u, 2), int(u), float(a), complex(u, a), bool(u), u.is_integer(), a.bit_length(),
u // 2, u % 0.3,
min(a, b, u), max([a, u]), max(x), min(x, key=abs), sum(x), sum([a, b], u), sorted([a, b, 0]),
sorted(x, reverse=True), any((v > 0 for v in x)), all(x > 0),
list(zip(x, 'abc')), list(enumerate(x, a)), list(reversed(x)), list(map(abs, x)),
list(filter(lambda v: v > 0, x)), [v for v in x if v > u],
{k: v for k, v in zip('abc', x)}, dict(a=a, **{'b': b}), (*x, a), [*x][::-1], {a, b} == {b, a},
f'{a}-{u:.2f}', '%d %s' % (a, b), str(a), repr(u), '{}'.format(b), 'x' * b,
','.join((str(v) for v in (a, b))),
x[a % 3], x[-1], x[:b], x[b:], x[::-1][0], x[[0, a % 3]], x[x > 0], x[None, ...],
(1, 2, 3)[a % 3], 'abc'[a % 3], [u, a][b % 2],
math.floor(u), math.copysign(a, u), math.hypot(u, a), math.isclose(u, a), math.fsum(x),
math.gcd(a, b), math.factorial(b), math.log(abs(u), 2), math.dist(x, x[::-1]), math.comb(5, b),
math.sqrt(u),
1 / a, x[a],
functools.reduce(operator.mul, x, 1), list(itertools.accumulate(x)),
list(itertools.product((a, b), 'xy')), list(itertools.chain(x, [a])),
list(itertools.islice(itertools.count(a), 2)),
collections.Counter([1, 1, 2]), collections.namedtuple('P', 'p q')(a, u)._replace(q=b),
collections.OrderedDict(z=a), list(collections.deque(x, 2)),
np.array([a, u]), np.array([[a, b], [1, 2]]), np.zeros(b), np.full(2, a), np.arange(b),
np.linspace(u, a, 3), np.float32(u), np.int8(a) + 1, np.eye(b),
np.r_[x, a], np.c_[x, x], np.clip(u, 0, 1), np.where(x > u, a, b), np.sign(u), np.maximum(a, u),
np.isscalar(u), np.ndim(a), np.asarray(u).shape, np.atleast_1d(u),
type(a), type(u), type(x[0]), isinstance(x[0], float), isinstance(a, (int, str)), callable(a),
hasattr(x, 'shape'), getattr(u, 'shape', None), len(x), x.tolist(),
a + True, (a > 0) + (b > 0), (a > 0) & (b > 0), (a > 0) ^ (u > 0), -(a > 0),
(x[0] > 0) + (x[1] > 0), u * (a > 0), int(a > 0), True if x[0] > 0 else 0.5,
np.median(x), np.percentile(x, 30), np.diff(x), np.cumsum(x), np.sort(x), np.argsort(x),
np.outer(x, x), np.trace(np.diag(x)), np.nan_to_num(x), np.nanmean(x), np.ptp(x), np.roll(x, a),
np.tile(x, b),
[a, b] == [b, a], (a, u) < (b, u), [a, b].index(b), [a, b, a].count(a), {1: 2}.get(b, 0),
{1: 'p', 2: 'q', 3: 'r'}[b], [1] * b, (a,) + (b,),
copy.copy(x), copy.deepcopy([x, {'k': a}]), (lambda *p, k=2, **q: (p, k, q))(a, *x, z=u),
hash(b), x.astype(int), x.dtype.name, u.real, u.imag, a.real, x[0].item(),
inspect.getfullargspec(helper).args, list(inspect.signature(helper).parameters),
""".strip().splitlines()
BODIES = """
c = a
c ^= b
c |= 8
c &= 13
c <<= 1
c //= 2
c %= 5
c **= 2
c -= u
c /= 2
return c

p, *q, r = x
(m, n), o = (a, b), u
m, n = n, m
return p, q, r, m, n, o

l = [a]
if u > 0: l.append(b)
l.insert(0, u)
l += [1]
l.reverse()
z = l.pop()
del l[0]
return l, z, len(l)

for i in range(b):
    if x[i] > 0: break
else:
    return None
return i

try:
    r = 1 // a
except ZeroDivisionError as e:
    r = str(e)
else:
    r += 1
finally:
    x[0] = 7
return r

def g():
    for v in x:
        if v > 0: yield v
    yield from (a, b)
return list(g()), next(g())

n, k = abs(a) + 1, 0
while n != 1:
    n = n // 2 if n % 2 == 0 else 3 * n + 1
    k += 1
return k

match b:
    case 1: return 'one'
    case 2 if u > 0: return 2
    case _: return [a]

def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
return fib(b + 1)

y = x[1:]
if a > 0: y *= 2
else: y = y + 1
y[0] = u
return y.sum(), x * 1

d = collections.defaultdict(list)
d['k'].append(a)
if u > 0: d['j'].append(u)
return dict(d)

s = 0
for i in range(300):
    for j in range(b):
        s += i * j if (i + a) % 3 else -1
return s, i

t = 0.0
for v in np.tile(x, 200):
    t = max(t * 0.9, abs(v))
return t

with contextlib.suppress(IndexError):
    return x[a]
return -1

assert a > -2, f'bad {a}'
if u > 1: raise KeyError(a)
return 1

@dataclasses.dataclass(frozen=True)
class P:
    p: int
    q: float = 1.0
v = dataclasses.replace(P(a), q=u)
return v.p, v.q, v == P(b), dataclasses.astuple(v)
""".strip().split("\n\n")


@pytest.mark.filterwarnings("ignore:.*(Python kernel|again)")
@pytest.mark.parametrize(
    "body", [*(f"return {x}" for x in EXPRESSIONS), *BODIES], ids=lambda x: x[:30]
)
def test_it_agrees(body):
    head = "import inspect\ndef helper(p, q=1): pass\ndef f(x, a, b, u):\n"
    twins, rng = (
        Twins(head + textwrap.indent(body, "    "), tolerance=1e-12),
        np.random.default_rng(1),
    )
    results = [
        twins(rng.normal(size=3), int(rng.integers(-4, 5)), int(rng.integers(1, 4)), rng.normal())
        for _ in range(8)
    ]
    assert not all(isinstance(result, Exception) for result in results)


OTHER_OPERANDS = [
    "None", "'ab'", "b'a'", "[1]", "(1,)", "{1}", "range(2)", "int", "len", "Colour.RED",
    "Level.HIGH", "Fraction(1, 2)",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:.*Python kernel")
@pytest.mark.parametrize("number", ["len(x)", "int(x.sum())", "float(x.sum())", "x.argmax() + 2"])
@pytest.mark.parametrize("symbol", ["==", "!=", "<", "+", "*"])
def test_a_number_beside_another_kind_of_object(number, symbol):
    head = "from fractions import Fraction\nColour = enum.Enum('Colour', 'RED')\n"
    head += "Level = enum.IntEnum('Level', {'HIGH': 4})\n"
    for other in OTHER_OPERANDS:
        twins = Twins(f"{head}def f(x): return ({number}) {symbol} {other}")
        for length in 3, 4, 5:
            twins(np.ones(length))
