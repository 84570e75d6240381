"""Step functions of published packages, unchanged. Each maker gives a new one and its arguments."""

import gymnasium.envs.classic_control as gym
import numpy as np
import python_speech_features
import transforms3d
from filterpy import kalman
from scipy import signal, stats

MOTION = np.eye(4) + np.eye(4, k=2) * 0.1
SECTIONS = signal.butter(4, 0.2, output="sos")


def normal(*shape):
    return lambda rng: (rng.normal(size=shape),)


def _kalman():
    tracker = kalman.KalmanFilter(4, 2)
    tracker.F, tracker.H = MOTION.copy(), np.eye(2, 4)

    def step(z):
        tracker.predict()
        tracker.update(z)

    return step, tracker, normal(2)


def _extended():
    tracker = kalman.ExtendedKalmanFilter(4, 1)
    tracker.F, tracker.x = MOTION.copy(), np.array([[4.0], [1], [0.2], [0.5]])

    def distance(x):
        return np.sqrt(x[:1] ** 2 + x[1:2] ** 2)

    def jacobian(x):
        return np.array([[x[0, 0], x[1, 0], 0, 0]]) / distance(x)

    def step(z):
        tracker.predict()
        tracker.update(z + 5, jacobian, distance)

    return step, tracker, normal(1)


def _unscented():
    points = kalman.MerweScaledSigmaPoints(4, alpha=0.5, beta=2.0, kappa=-1.0)
    tracker = kalman.UnscentedKalmanFilter(
        4, 2, 0.1, lambda x: x[:2], lambda x, _: MOTION @ x, points
    )

    def step(z):
        tracker.predict()
        tracker.update(z)

    return step, tracker, normal(2)


def environment(kind, action):
    def make():
        environment = kind()
        environment.reset(seed=0)
        return environment.step, environment, lambda rng: (action(rng),)

    return make


def pure(function, arguments):
    return lambda: (function, None, arguments)


def _angles(rng):
    return tuple(rng.uniform(-3, 3, 3).tolist())


def _rotation(rng):
    return (transforms3d.euler.euler2mat(*_angles(rng)),)


def _log_probability(x):
    return stats.norm.logpdf(x, 0.5, 2.0).sum()


def _filtered(x, state):
    return signal.sosfilt(SECTIONS, x, zi=state)


STEPS = {
    "filterpy, KalmanFilter": _kalman,
    "filterpy, ExtendedKalmanFilter": _extended,
    "filterpy, UnscentedKalmanFilter": _unscented,
    "gymnasium, CartPoleEnv": environment(gym.CartPoleEnv, lambda rng: int(rng.integers(2))),
    "gymnasium, PendulumEnv": environment(gym.PendulumEnv, lambda rng: rng.random(1, np.float32)),
    "gymnasium, AcrobotEnv": environment(gym.AcrobotEnv, lambda rng: int(rng.integers(3))),
    "transforms3d, euler2mat": pure(transforms3d.euler.euler2mat, _angles),
    "transforms3d, euler2quat": pure(transforms3d.euler.euler2quat, _angles),
    "transforms3d, mat2euler": pure(transforms3d.euler.mat2euler, _rotation),
    "transforms3d, mat2quat": pure(transforms3d.quaternions.mat2quat, _rotation),
    "transforms3d, quat2mat": pure(transforms3d.quaternions.quat2mat, normal(4)),
    "transforms3d, quat2euler": pure(transforms3d.euler.quat2euler, normal(4)),
    "python_speech_features, mfcc": pure(python_speech_features.mfcc, normal(400)),
    "scipy, norm.logpdf": pure(_log_probability, normal(16)),
    "scipy, sosfilt": pure(_filtered, lambda rng: (rng.normal(size=64), rng.normal(size=(2, 2)))),
}
