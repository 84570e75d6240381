"""A voice-activity server, which steps all of its calls together in one StreamBatch.

A caller connects, sends frames of float32 samples, and gets a float32 probability of speech for
each. To try it, a second process plays stretches of a WAV file in real time, as calls that come
and go. It needs what voice_activity.py does.
"""

from __future__ import annotations

import argparse
import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np
from voice_activity import FRAME, RATE, SILENCE, Samples, listener, parse_arguments, step_of

import ge_core as ge

HOST = "127.0.0.1"
FRAME_SECONDS = FRAME / RATE
TICK_SECONDS = 0.008  # a longer tick makes larger batches, and a frame waits longer for its own


class Server:
    def __init__(self, model: ge.Executor, size: int) -> None:
        self.batch = ge.StreamBatch(step_of(model), SILENCE, size)
        # A call waits for a free slot, and has at most one frame pending.
        self.free: asyncio.Queue[int] = asyncio.Queue()
        self.pending: dict[int, tuple[bytes, asyncio.Future[bytes]]] = {}
        self.ticks, self.seconds_in_ticks = 0, 0.0
        for slot in range(size):
            self.free.put_nowait(slot)
            # Plans take milliseconds to make, so make them before anyone is waiting.
            self.batch(np.zeros((slot + 1, FRAME), np.float32), range(slot + 1))
        self.batch.reset()

    async def serve_call(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        slot = await self.free.get()
        try:
            with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    frame = await reader.readexactly(4 * FRAME)
                    answer = asyncio.get_running_loop().create_future()
                    self.pending[slot] = frame, answer
                    writer.write(await answer)
                    await writer.drain()
        finally:
            self.batch.reset([slot])
            self.free.put_nowait(slot)

    def tick(self) -> None:
        """Steps the calls that have a frame. The others keep their state."""
        pending, self.pending, start = self.pending, {}, time.process_time()
        frames = np.frombuffer(b"".join(frame for frame, _ in pending.values()), "<f4")
        probabilities = self.batch(frames.reshape(-1, FRAME), slots=pending.keys())
        self.ticks += 1
        self.seconds_in_ticks += time.process_time() - start
        for (_, answer), probability in zip(pending.values(), probabilities, strict=True):
            answer.set_result(probability.astype("<f4").tobytes())


class Call(NamedTuple):
    delay: float  # seconds until it connects
    frames: Samples


async def place_call(port: int, call: Call) -> list[tuple[float, float]]:
    """For each frame, the probability and the seconds that it took to come."""
    await asyncio.sleep(call.delay)
    reader, writer = await asyncio.open_connection(HOST, port)
    answers, start = [], time.perf_counter()
    with closing(writer):
        for number, frame in enumerate(call.frames):
            await asyncio.sleep(start + number * FRAME_SECONDS - time.perf_counter())
            sent = time.perf_counter()
            writer.write(frame.astype("<f4").tobytes())
            (probability,) = np.frombuffer(await reader.readexactly(4), "<f4")
            answers.append((float(probability), time.perf_counter() - sent))
    return answers


def place_calls(port: int, calls: list[Call]) -> list[list[tuple[float, float]]]:
    async def together() -> list[list[tuple[float, float]]]:
        return await asyncio.gather(*(place_call(port, call) for call in calls))

    return asyncio.run(together())


def random_calls(samples: Samples, count: int, seconds: float) -> list[Call]:
    """They start within so many seconds, and last from half as long to as long."""
    random, most = np.random.default_rng(0), max(round(seconds / FRAME_SECONDS), 1)
    frames = np.resize(samples, (max(len(samples) // FRAME, most), FRAME))
    starts = random.integers(0, len(frames) - most + 1, count)
    lengths = random.integers(-(-most // 2), most + 1, count)
    pairs = zip(starts, lengths, strict=True)
    return [Call(random.uniform(0, seconds), frames[first:][:length]) for first, length in pairs]


async def serve(server: Server, calls: list[Call]) -> list[list[tuple[float, float]]]:
    """Ticks until all the calls have ended, and gives their answers."""
    async with await asyncio.start_server(server.serve_call, HOST, 0, backlog=1024) as listening:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as callers:
            done = callers.submit(place_calls, listening.sockets[0].getsockname()[1], calls)
            while not done.done():
                await asyncio.sleep(TICK_SECONDS)
                if server.pending:
                    server.tick()
    return done.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=400)
    parser.add_argument("--slots", type=int, default=400, help="the most calls at once")
    parser.add_argument("--seconds", type=float, default=5, help="of the longest call")
    options, samples, model = parse_arguments(parser)
    if min(options.calls, options.slots, options.seconds) <= 0:
        parser.error("--calls, --slots and --seconds must be positive")
    calls = random_calls(samples, options.calls, options.seconds)
    server, start = Server(model, options.slots), time.process_time()
    answers = asyncio.run(serve(server, calls))
    seconds_in_all = time.process_time() - start

    probabilities, latencies = np.concatenate(answers).T
    stream, count = listener(model), len(probabilities)
    expected = np.concatenate([stream.copy().scan(call.frames) for call in calls])
    middle, high, highest = 1000 * np.percentile(latencies, [50, 95, 99])
    held, stepped = (count * FRAME_SECONDS / x for x in (seconds_in_all, server.seconds_in_ticks))
    print(f"Calls: {len(calls)}, with {count} frames, {np.mean(probabilities > 0.5):.0%} speech")
    print(f"Frames in a tick: {count / server.ticks:.1f}")
    print(f"Latency: p50 {middle:.1f} ms, p95 {high:.1f} ms, p99 {highest:.1f} ms")
    print(f"Streams that one core holds: {held:.0f} in real time, or {stepped:.0f} without sockets")
    print(f"Largest difference from separate Streams: {abs(probabilities - expected).max():.1e}")


if __name__ == "__main__":
    main()
