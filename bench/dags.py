"""The shapes of DAG that the scheduling benchmarks run, as each node's list of parents."""

import math
import random


def chain(count):
    return [[i - 1] if i else [] for i in range(count)]


def grid(count):
    side = math.isqrt(count)
    return [[i - side] * (i >= side) + [i - 1] * (i % side > 0) for i in range(side * side)]


def fan(count):
    return [[], *([0] for _ in range(count - 2)), list(range(1, count - 1))]


def two_random_parents(count):
    rng = random.Random(0)
    return [rng.sample(range(i), min(i, 2)) for i in range(count)]


SHAPES = {"chain": chain, "grid": grid, "fan": fan, "random": two_random_parents}


def children_of(parents):
    children = [[] for _ in parents]
    for node, sources in enumerate(parents):
        for source in sources:
            children[source].append(node)
    return children
