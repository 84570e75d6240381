"""Fits a Kalman filter's noise levels by maximum likelihood, to a track with gaps.

Needs `pip install scipy`. Each evaluation filters the whole track in one native call.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

import ge_core as ge

Array = NDArray[np.float64]
# The state is a position and a velocity, and only the position is observed.
MOTION = np.array([[1.0, 1.0], [0.0, 1.0]])
PUSH = np.array([0.5, 1.0])


def simulate(steps: int, acceleration: float, noise: float, missing: float) -> Array:
    rng, state, track = np.random.default_rng(0), np.zeros(2), np.empty(steps)
    for step in range(steps):
        state = MOTION @ state + PUSH * rng.normal(0, acceleration)
        track[step] = np.nan if rng.random() < missing else rng.normal(state[0], noise)
    return track


@ge.jit
def negative_log_likelihood(log_levels: Array, track: Array) -> Any:
    acceleration, noise = np.exp(log_levels)
    process = acceleration**2 * np.outer(PUSH, PUSH)

    def correct(x: Array, P: Array, z: float) -> Any:
        error, variance = z - x[0], P[0, 0] + noise**2
        gain = P[0] / variance
        surprise = 0.5 * (np.log(2 * np.pi * variance) + error**2 / variance)
        return (x + gain * error, P - np.outer(gain, P[0])), surprise

    def step(state: tuple[Array, Array], z: float) -> Any:
        x, P = MOTION @ state[0], MOTION @ state[1] @ MOTION.T + process
        return ge.cond(np.isnan(z), lambda x, P, z: ((x, P), 0.0), correct, x, P, z)

    _, surprises = ge.scan(step, (np.zeros(2), np.eye(2)), track)
    return surprises.sum()


if __name__ == "__main__":
    observed = simulate(5000, acceleration=0.3, noise=2.0, missing=0.2)
    fit = minimize(negative_log_likelihood, np.zeros(2), (observed,), method="Nelder-Mead")
    print("acceleration {:.2f} (true 0.30), noise {:.2f} (true 2.00)".format(*np.exp(fit.x)))
    print(f"{fit.nfev} evaluations of {len(observed)} steps")
