"""Many streams or rows in one call, by ge.StreamBatch and ge.vmap."""

import jax
import numba
import numpy as np

import ge_core as ge
from bench.programs import heated, kalman_arguments, kalman_step
from examples.voice_activity import CONTEXT, RATE, SILENCE, listener, step_of
from tests import assets
from tests.support import assert_same, sample

CALLS, FILTERS, ROWS = 256, 1000, 1000


def test_silero(compare):
    model, session = ge.load_onnx(assets.silero()), assets.onnxruntime_session(assets.silero())
    speech, rate = np.concatenate(assets.speech_frames())[:, CONTEXT:], np.array(RATE)
    batch = ge.StreamBatch(step_of(model), SILENCE, CALLS)
    streams = [listener(model) for _ in range(CALLS)]
    memory, memories = np.zeros((2, CALLS, 128), np.float32), [SILENCE[1]] * CALLS
    windows = np.zeros((CALLS, CONTEXT), np.float32)

    # The peers that have no state of their own are given each frame with its context, for free.
    def by_hand():
        nonlocal memory
        probabilities, memory = model(windows, memory, rate)
        return probabilities

    def by_onnxruntime():
        results = [
            session.run(None, {"input": window[None], "state": state, "sr": rate})
            for window, state in zip(windows, memories, strict=True)
        ]
        probabilities, memories[:] = zip(*results, strict=True)
        return probabilities

    def separately():
        return [stream(frame) for stream, frame in zip(streams, frames, strict=True)]

    for tick in range(20):
        frames = speech[tick :: len(speech) // CALLS][:CALLS].copy()
        windows = np.concatenate([windows[:, -CONTEXT:], frames], axis=1)
        ours = batch(frames)
        for peer in (by_hand, separately, by_onnxruntime):
            assert np.abs(ours - np.ravel(peer())).max() <= 1e-5
    peers = {
        "one call, batched by hand": ("by_hand()", 0.9),
        "separate Streams": ("separately()", None),
        "onnxruntime, stream by stream": ("by_onnxruntime()", 5),
    }
    compare("256 Silero streams, a tick", "batch(frames)", peers, locals(), calls=3)


def test_gated_silero(compare):
    step = step_of(ge.load_onnx(assets.silero()))

    def gated(state, frame):
        return step(state, frame) if abs(frame).max() > 0.02 else (state, np.float32(0))

    speech = np.concatenate(assets.speech_frames())[:, CONTEXT:]
    frames = speech[:: len(speech) // CALLS][:CALLS].copy()
    batch = ge.StreamBatch(gated, SILENCE, CALLS)
    pairs = [(ge.Stream(gated, SILENCE), frame) for frame in frames]

    def separately():
        return [stream(frame) for stream, frame in pairs]

    for _ in range(3):
        assert np.abs(batch(frames) - separately()).max() <= 1e-5
    title, peers = "The same, skipping quiet frames", {"separate Streams": ("separately()", None)}
    compare(title, "batch(frames)", peers, locals(), calls=3)


@numba.njit(inline="always")
def multiply(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@numba.njit
def kalman_loops(xs, Ps, zs, F, H, Q, R):
    """In place, as index loops, which is several times quicker than numba's `@`."""
    x, error, square, P = np.empty((4, 1)), np.empty(2), np.empty((4, 4)), np.empty((4, 4))
    cross, S, inverse, K = np.empty((4, 2)), np.empty((2, 2)), np.empty((2, 2)), np.empty((4, 2))
    for n in range(len(xs)):
        multiply(F, xs[n, :, None], x)
        multiply(F, Ps[n], square)
        multiply(square, F.T, P)
        P += Q
        multiply(P, H.T, cross)
        multiply(H, cross, S)
        S += R
        scale = 1 / (S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0])
        inverse[0, 0], inverse[0, 1] = S[1, 1] * scale, -S[0, 1] * scale
        inverse[1, 0], inverse[1, 1] = -S[1, 0] * scale, S[0, 0] * scale
        multiply(cross, inverse, K)
        for i in range(2):
            error[i] = zs[n, i]
            for k in range(4):
                error[i] -= H[i, k] * x[k, 0]
        multiply(K, H, square)
        for i in range(4):
            xs[n, i] = x[i, 0] + K[i, 0] * error[0] + K[i, 1] * error[1]
            for j in range(4):
                square[i, j] = (i == j) - square[i, j]
        multiply(square, P, Ps[n])
    return xs


def test_kalman_filters(compare):
    jax.config.update("jax_enable_x64", True)
    x, P, _, *model = kalman_arguments()
    zs, ours_step, jax_step = sample((FILTERS, 2), float), kalman_step(np), kalman_step(jax.numpy)

    def step(state, z):
        state = ours_step(*state, z, *model)
        return state, state[0]

    batch = ge.StreamBatch(step, (x, P), FILTERS)
    streams = [ge.Stream(step, (x, P)) for _ in range(FILTERS)]
    stacks, on_device = batch.state, jax.device_put(zs)
    state = jax.device_put(batch.state)
    mapped = jax.jit(jax.vmap(lambda x, P, z: jax_step(x, P, z, *model)), donate_argnums=(0, 1))

    def by_jax():
        nonlocal state
        state = mapped(*state, on_device)
        return state[0].block_until_ready()

    def by_numba():
        return kalman_loops(*stacks, zs, *model)

    def separately():
        return [stream(z) for stream, z in zip(streams, zs, strict=True)]

    for _ in range(5):
        ours = batch(zs)
        assert_same([np.array(x()) for x in (by_jax, by_numba, separately)], [ours] * 3, 1e-9)
    heated(batch, zs), heated(separately)
    peers = {
        "jax.vmap": ("by_jax()", 1),
        "numba": ("by_numba()", None),
        "separate Streams": ("separately()", None),
    }
    compare("1,000 Kalman filters, a tick", "batch(zs)", peers, locals(), calls=20)


def damped_solve(matrix, vector):
    if matrix[0, 0] < 0:
        return np.linalg.solve(matrix + np.eye(3), vector)
    return np.linalg.solve(matrix, vector)


def test_solve_with_a_branch(compare):
    matrices, vectors = sample((ROWS, 3, 3), float), sample((ROWS, 3), float)
    mapped, one = ge.vmap(damped_solve), ge.jit(damped_solve)
    rows = [*zip(matrices, vectors, strict=True)]

    def looped():
        return [one(matrix, vector) for matrix, vector in rows]

    heated(mapped, matrices, vectors), heated(looped)
    expected = np.stack([damped_solve(*row) for row in rows])
    assert_same([mapped(matrices, vectors), np.stack(looped())], [expected] * 2, 1e-9)
    title, peers = (
        "vmap of a 3x3 solve with a branch, 1,000 rows",
        {"a loop over ge.jit": ("looped()", 3)},
    )
    compare(title, "mapped(matrices, vectors)", peers, locals(), calls=20)
