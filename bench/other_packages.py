"""Step functions of more packages, unchanged, in the form of tests/tracing/python/packages.py."""

import ahrs
import colour
import control
import fluids
import haversine
import modern_robotics
import numpy as np
import padasip
import psychrolib
import pykalman
import pymap3d
import pyquaternion
import sgp4.model
import simdkalman.primitives
import simple_pid
import spatialmath.base
import utm
from filterpy import gh, kalman, leastsq
from geographiclib.geodesic import Geodesic
from gymnasium.envs import classic_control
from OneEuroFilter import OneEuroFilter
from pytransform3d import rotations, transformations
from river import linear_model, stats

from tests.tracing.python.packages import MOTION, environment, normal, pure

ORBIT = (
    "1 25544U 98067A   19343.69339541  .00001764  00000-0  38792-4 0  9991",
    "2 25544  51.6439 211.2001 0007417  17.6667  85.6398 15.50103472202482",
)
SCREWS = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T
HOME = np.array([[-1.0, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])


def _floats(*ranges):
    return lambda rng: tuple(rng.uniform(low, high) for low, high in ranges)


def _method(make, name, draw):
    def maker():
        owner = make()
        return getattr(owner, name), owner, draw

    return maker


def _controller():
    controller = simple_pid.PID(1, 0.1, 0.05, setpoint=1, output_limits=(-2, 2), time_fn=float)
    return lambda x: controller(x, dt=0.02), controller, _floats((0, 2))


def _smoother():
    smoother = OneEuroFilter(freq=120, mincutoff=1.0, beta=0.1, dcutoff=1.0)
    return smoother, smoother, _floats((0, 1))


def _filter_update():
    model = pykalman.KalmanFilter(MOTION, np.eye(2, 4))
    return model.filter_update, None, lambda rng: (*normal(4)(rng), np.eye(4), *normal(2)(rng))


def _attitude(kind, name):
    def draw(rng):
        q = rng.normal(size=4)
        return q / np.linalg.norm(q), rng.normal(size=3), rng.normal([0, 0, 9.8])

    return _method(kind, name, draw)


def _adaptive(kind, mu):
    def draw(rng):
        return rng.normal(), rng.normal(size=8)

    return _method(lambda: kind(8, mu=mu, w="zeros"), "adapt", draw)


def _information():
    tracker = kalman.InformationFilter(4, 2, compute_log_likelihood=False)
    tracker.F, tracker.H = MOTION.copy(), np.eye(2, 4)

    def step(z):
        tracker.predict()
        tracker.update(z)

    return step, tracker, normal(2)


def _rotated(q, v):
    return pyquaternion.Quaternion(q).rotate(v)


def _plant():
    system = control.ss(MOTION - 2 * np.eye(4), np.eye(4, 2), np.eye(2, 4), 0)
    return system.dynamics, None, lambda rng: (0.0, *normal(4)(rng), *normal(2)(rng))


def _wet_bulb():
    psychrolib.SetUnitSystem(psychrolib.SI)
    return psychrolib.GetTWetBulbFromRelHum, None, _floats((5, 35), (0.2, 0.9), (9e4, 1e5))


def _observation(rng):
    return dict(zip("abcd", rng.normal(size=4).tolist(), strict=True)), rng.normal()


def _places(rng):
    return _PLACE(rng), _PLACE(rng)


def _simd_kalman(mean, covariance, z):
    mean, covariance = simdkalman.primitives.predict(mean, covariance, MOTION, np.eye(4) / 100)
    return simdkalman.primitives.update(mean, covariance, np.eye(2, 4), np.eye(2), z)


_PLACE = _floats((-60, 60), (-170, 170))
OTHER_STEPS = {
    "ahrs, Madgwick": _attitude(ahrs.filters.Madgwick, "updateIMU"),
    "ahrs, Mahony": _attitude(ahrs.filters.Mahony, "updateIMU"),
    "colour-science, XYZ_to_Lab": pure(colour.XYZ_to_Lab, lambda rng: (rng.random(3),)),
    "control, StateSpace.dynamics": _plant,
    "filterpy, GHFilter": _method(
        lambda: gh.GHFilter(0.0, 0.0, 1.0, 0.8, 0.2), "update", _floats((0, 1))
    ),
    "filterpy, InformationFilter": _information,
    # Of order 1: order 2 cubes its count of steps, which outgrows int64 after two million.
    "filterpy, LeastSquaresFilter": _method(
        lambda: leastsq.LeastSquaresFilter(0.1, 1), "update", _floats((0, 1))
    ),
    "fluids, friction_factor": pure(fluids.friction_factor, _floats((1e3, 1e6), (0, 1e-3))),
    "geographiclib, Direct": pure(
        Geodesic.WGS84.Direct, _floats((-60, 60), (-170, 170), (0, 360), (1e3, 1e6))
    ),
    "gymnasium, MountainCarEnv": environment(
        classic_control.MountainCarEnv, lambda rng: int(rng.integers(3))
    ),
    "haversine": pure(haversine.haversine, _places),
    "modern_robotics, FKinSpace": pure(
        modern_robotics.FKinSpace, lambda rng: (HOME, SCREWS, rng.normal(size=3))
    ),
    "modern_robotics, JacobianSpace": pure(
        modern_robotics.JacobianSpace, lambda rng: (SCREWS, rng.normal(size=3))
    ),
    "OneEuroFilter": _smoother,
    "padasip, NLMS": _adaptive(padasip.filters.FilterNLMS, 0.5),
    "padasip, RLS": _adaptive(padasip.filters.FilterRLS, 1.0),
    "psychrolib, wet-bulb temperature": _wet_bulb,
    "pykalman, filter_update": _filter_update,
    "pymap3d, geodetic2ecef": pure(
        pymap3d.geodetic2ecef, _floats((-60, 60), (-170, 170), (0, 1e3))
    ),
    "pymap3d, ecef2geodetic": pure(pymap3d.ecef2geodetic, _floats(*[(3.5e6, 4e6)] * 3)),
    "pyquaternion, rotate": pure(_rotated, lambda rng: (*normal(4)(rng), *normal(3)(rng))),
    "pytransform3d, matrix_from_quaternion": pure(rotations.matrix_from_quaternion, normal(4)),
    "pytransform3d, exponential coordinates": pure(
        transformations.transform_from_exponential_coordinates, normal(6)
    ),
    "river, LinearRegression": _method(linear_model.LinearRegression, "learn_one", _observation),
    "river, Var": _method(stats.Var, "update", _floats((0, 1))),
    "sgp4": _method(
        lambda: sgp4.model.Satrec.twoline2rv(*ORBIT), "sgp4", _floats((2458826, 2458829), (0, 1))
    ),
    "simdkalman": pure(
        _simd_kalman,
        lambda rng: (rng.normal(size=(1, 4, 1)), np.eye(4)[None], rng.normal(size=(1, 2, 1))),
    ),
    "simple-pid": _controller,
    "spatialmath, rpy2r": pure(spatialmath.base.rpy2r, normal(3)),
    "utm, from_latlon": pure(utm.from_latlon, _floats((48.1, 55), (6.1, 11.9))),
}
