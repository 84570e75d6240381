"""Kernels in numba's style: nested index loops that update an argument."""

import math

import numpy as np

SIZE = 200


def stencil(grid):
    for i in range(1, grid.shape[0] - 1):
        for j in range(1, grid.shape[1] - 1):
            grid[i, j] = 0.25 * (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1])


def cholesky(a):
    for i in range(len(a)):
        for j in range(i + 1):
            total = a[i, j]
            for k in range(j):
                total -= a[i, k] * a[j, k]
            if i == j:
                a[i, j] = math.sqrt(total)
            else:
                a[i, j] = total / a[j, j]


def edit_distance(table, first, second):
    for i in range(len(first) + 1):
        for j in range(len(second) + 1):
            if i == 0 or j == 0:
                table[i, j] = i + j
            else:
                changed = table[i - 1, j - 1] + (first[i - 1] != second[j - 1])
                table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, changed)
    return table[-1, -1]


def arguments_of(kernel):
    rng = np.random.default_rng(0)
    if kernel is edit_distance:
        return np.zeros((SIZE + 1, SIZE + 1), np.int64), *rng.integers(4, size=(2, SIZE))
    matrix = rng.normal(size=(SIZE, SIZE))
    return (matrix @ matrix.T + SIZE * np.eye(SIZE),)


KERNELS = {"Stencil": stencil, "Cholesky": cholesky, "Edit distance": edit_distance}
