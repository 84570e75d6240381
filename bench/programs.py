"""NumPy functions as people write them, made for each library's namespace."""

import math
import timeit

import numpy as np

from tests.support import sample


def kalman_step(np):
    def step(x, P, z, F, H, Q, R):
        x = F @ x
        P = F @ P @ F.T + Q
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x = x + K @ (z - H @ x)
        P = (np.eye(4) - K @ H) @ P
        return x, P

    return step


def kalman_arguments():
    transition = np.eye(4) + 0.1 * np.eye(4, k=2)
    noises = 0.01 * np.eye(4), 0.5 * np.eye(2)
    return sample(4, float), np.eye(4), sample(2, float), transition, np.eye(2, 4), *noises


def black_scholes(np, ndtr):
    def call_price(spot, strike, years, rate, volatility):
        spread = volatility * np.sqrt(years)
        d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
        d2 = d1 - spread
        return spot * ndtr(d1) - strike * np.exp(-rate * years) * ndtr(d2)

    return call_price


def option_arguments():
    rng = np.random.default_rng(0)
    return *rng.uniform(80, 120, (2, 16)), rng.uniform(0.25, 2, 16), 0.03, 0.2


def polynomial(a, b, c):
    return 2 * a + 3 * b * c - a * a


def polynomial_arguments():
    return [sample(4_000_000, float, seed) for seed in range(3)]


def numpy_function(name):
    from scipy.special import ndtr

    return kalman_step(np) if name == "Kalman step" else black_scholes(np, ndtr)


def with_ge_core(name, threads=1):
    from ge_core import jit

    function = numpy_function(name)
    return lambda: jit(function, threads=threads)


def with_numba(name):
    import numba

    @numba.njit
    def ndtr(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = 0.5 * math.erfc(-x[i] / math.sqrt(2))
        return out

    return lambda: numba.njit(kalman_step(np) if name == "Kalman step" else black_scholes(np, ndtr))


def with_jax(name):
    import jax
    from jax.scipy.special import ndtr

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.devices()  # starts its runtime, which isn't part of a first call
    return lambda: jax.jit(
        kalman_step(jax.numpy) if name == "Kalman step" else black_scholes(jax.numpy, ndtr)
    )


ARGUMENTS = {"Kalman step": kalman_arguments, "Black-Scholes": option_arguments}
# Each does its imports, and returns a function that wraps the program.
COMPILERS = {"ge_core": with_ge_core, "numba": with_numba, "JAX": with_jax}


def heated(function, *arguments, seconds=0.5):
    """The function, after it has run for long enough to have its machine code."""
    timer = timeit.Timer(lambda: function(*arguments))
    for _ in range(4):  # since it gets quicker as it warms up
        timer.timeit(math.ceil(seconds / 4 / min(timer.repeat(50, 1))))
    return function
