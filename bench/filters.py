"""Loops over a few scalars: each as a step for ge.scan, and as a loop written for numba."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import ge_core as ge

B0, B1, B2, A1, A2 = 0.2, 0.4, 0.2, -0.37, 0.2
DT, TAPS, DELAY = 0.001, 16, 4800


class Filter(NamedTuple):
    step: Callable
    init: object
    loop: Callable
    target: float | None  # the least speed, as a share of numba's

    def by_scan(self, **options):
        return ge.jit(lambda xs: ge.scan(self.step, self.init, xs)[1], **options)


def average_step(level, x):
    level = level + 0.1 * (x - level)
    return level, level


def average_loop(xs):
    ys, level = np.empty(len(xs)), 0.0
    for i in range(len(xs)):
        ys[i] = level = level + 0.1 * (xs[i] - level)
    return ys


def biquad_step(state, x):
    y = B0 * x + state[0]
    return (B1 * x - A1 * y + state[1], B2 * x - A2 * y), y


def biquad_loop(xs):
    ys, first, second = np.empty(len(xs)), 0.0, 0.0
    for i in range(len(xs)):
        ys[i] = y = B0 * xs[i] + first
        first, second = B1 * xs[i] - A1 * y + second, B2 * xs[i] - A2 * y
    return ys


def lorenz_step(p, force):
    def slope(p):
        x, y, z = p
        return np.array([10 * (y - x) + force, x * (28 - z) - y, x * y - 8 / 3 * z])

    a = slope(p)
    b = slope(p + DT / 2 * a)
    c = slope(p + DT / 2 * b)
    d = slope(p + DT * c)
    p = p + DT / 6 * (a + 2 * b + 2 * c + d)
    return p, p


def lorenz_loop(forces):
    def slope(x, y, z, force):
        return 10 * (y - x) + force, x * (28 - z) - y, x * y - 8 / 3 * z

    path, x, y, z = np.empty((len(forces), 3)), 1.0, 1.0, 1.0
    for i in range(len(forces)):
        a = slope(x, y, z, forces[i])
        b = slope(x + DT / 2 * a[0], y + DT / 2 * a[1], z + DT / 2 * a[2], forces[i])
        c = slope(x + DT / 2 * b[0], y + DT / 2 * b[1], z + DT / 2 * b[2], forces[i])
        d = slope(x + DT * c[0], y + DT * c[1], z + DT * c[2], forces[i])
        path[i, 0] = x = x + DT / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
        path[i, 1] = y = y + DT / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
        path[i, 2] = z = z + DT / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2])
    return path


def envelope_step(level, x):
    size = abs(x)
    level = ge.cond(size > level, lambda: level + 0.5 * (size - level), lambda: 0.99 * level)
    return level, level


def envelope_loop(xs):
    ys, level = np.empty(len(xs)), 0.0
    for i in range(len(xs)):
        size = abs(xs[i])
        ys[i] = level = level + 0.5 * (size - level) if size > level else 0.99 * level
    return ys


def lms_step(state, x):
    weights, past = state
    error = x - weights @ past
    return (weights + 0.01 * error * past, np.concatenate([x[None], past[:-1]])), error


def lms_loop(xs):
    errors, weights, past = np.empty(len(xs)), np.zeros(TAPS), np.zeros(TAPS)
    for i in range(len(xs)):
        guess = 0.0
        for k in range(TAPS):
            guess += weights[k] * past[k]
        errors[i] = error = xs[i] - guess
        for k in range(TAPS):
            weights[k] += 0.01 * error * past[k]
        for k in range(TAPS - 1, 0, -1):
            past[k] = past[k - 1]
        past[0] = xs[i]
    return errors


def echo_step(state, x):
    line, place = state
    y = x + 0.5 * line[place]
    line = line.copy()
    line[place] = y
    return (line, (place + 1) % DELAY), y


def echo_loop(xs):
    ys, line, place = np.empty(len(xs)), np.zeros(DELAY), 0
    for i in range(len(xs)):
        ys[i] = line[place] = xs[i] + 0.5 * line[place]
        place = (place + 1) % DELAY
    return ys


def controller_step(state, error):
    total, last = state
    total = np.clip(total + 0.01 * error, -0.5, 0.5)
    return (total, error), np.minimum(np.maximum(error + total + 0.1 * (error - last), -1), 1)


def controller_loop(errors):
    ys, total, last = np.empty(len(errors)), 0.0, 0.0
    for i in range(len(errors)):
        total = min(max(total + 0.01 * errors[i], -0.5), 0.5)
        ys[i] = min(max(errors[i] + total + 0.1 * (errors[i] - last), -1.0), 1.0)
        last = errors[i]
    return ys


def pendulum_step(state, push):
    angle, speed = state
    speed = speed + DT * (push - 9.8 * math.sin(angle) - 0.1 * speed**2 * math.tanh(speed))
    return (angle + DT * speed, speed), angle


def pendulum_loop(pushes):
    ys, angle, speed = np.empty(len(pushes)), 1.0, 0.0
    for i in range(len(pushes)):
        speed = speed + DT * (pushes[i] - 9.8 * math.sin(angle) - 0.1 * speed**2 * math.tanh(speed))
        ys[i], angle = angle, angle + DT * speed
    return ys


FILTERS = {
    "Exponential average": Filter(average_step, 0.0, average_loop, 0.8),
    "Biquad": Filter(biquad_step, (0.0, 0.0), biquad_loop, 0.8),
    "Lorenz system, RK4": Filter(lorenz_step, np.ones(3), lorenz_loop, 0.8),
    "Envelope follower": Filter(envelope_step, 0.0, envelope_loop, 0.8),
    "LMS filter, 16 taps": Filter(lms_step, (np.zeros(TAPS), np.zeros(TAPS)), lms_loop, 0.65),
    "Echo of 4,800 samples": Filter(echo_step, (np.zeros(DELAY), 0), echo_loop, None),
    "Clamped controller": Filter(controller_step, (0.0, 0.0), controller_loop, None),
    "Pendulum": Filter(pendulum_step, (1.0, 0.0), pendulum_loop, None),
}
