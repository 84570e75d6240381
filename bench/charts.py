"""The charts of docs/benchmarks.md. Each answers one question, and includes the cases that lose."""

from typing import NamedTuple

FASTER, SLOWER = "#2b6cb0", "#c53030"


class Bar(NamedTuple):
    """A label, and the row whose speed-up is drawn. `peer` is needed if the title has several."""

    label: str
    section: str
    title: str
    peer: str | None = None


class Chart(NamedTuple):
    name: str  # of its file
    question: str
    axis: str
    bars: list[Bar]


_SILERO, _KALMAN = "256 Silero streams, a tick", "1,000 Kalman filters, a tick"
CHARTS = [
    Chart(
        "packages",
        "How much faster is a package's unchanged code under ge.compile?",
        "Speed-up over a plain call",
        [
            Bar("SciPy's sosfilt", "compile", "scipy, sosfilt"),
            Bar("filterpy's Kalman filter", "compile", "filterpy, KalmanFilter"),
            Bar("transforms3d's quat2mat", "compile", "transforms3d, quat2mat"),
            Bar("gymnasium's CartPole", "compile", "gymnasium, CartPoleEnv"),
            Bar("transforms3d's euler2quat", "compile", "transforms3d, euler2quat"),
            Bar("simple-pid's controller", "compile", "simple-pid"),
            Bar("haversine's distance", "compile", "haversine"),
            Bar("river's running variance", "compile", "river, Var"),
        ],
    ),
    Chart(
        "models",
        "Is a model faster in ge_core than in onnxruntime?",
        "Speed-up over onnxruntime, on one thread",
        [
            Bar("Logistic pipeline, one row", "onnx", "Logistic pipeline, 1 thread"),
            Bar("Forest of 100 trees, one row", "onnx", "Forest of 100 trees, 1 thread"),
            Bar("Silero VAD, a frame", "models", "Silero VAD, a frame"),
            Bar("Magika, a file", "onnx", "Magika, 1 thread"),
            Bar("MLP, 256 rows", "models", "Digits MLP, batch of 256"),
            Bar("MiniLM, 128 tokens", "onnx", "MiniLM, 128 tokens, 1 thread"),
            Bar("Piper, 12 sentences, cold", "sizes", "Piper, 12 sentences, cold", "onnxruntime"),
            Bar("Silero VAD, from a new process", "startup", "Silero VAD; from a new process"),
        ],
    ),
    Chart(
        "batching",
        "What does running streams together in a StreamBatch gain?",
        "Speed-up of the StreamBatch",
        [
            Bar("Silero, over onnxruntime", "batching", _SILERO, "onnxruntime, stream by stream"),
            Bar("Silero, over separate Streams", "batching", _SILERO, "separate Streams"),
            Bar("Silero, over batching by hand", "batching", _SILERO, "one call, batched by hand"),
            Bar("Kalman, over separate Streams", "batching", _KALMAN, "separate Streams"),
            Bar("Kalman, over jax.vmap", "batching", _KALMAN, "jax.vmap"),
            Bar("Kalman, over numba", "batching", _KALMAN, "numba"),
        ],
    ),
    Chart(
        "numba",
        "Is compiled code as fast as numba's?",
        "Speed-up over numba",
        [
            Bar("Kalman step, as array code", "jit", "Kalman step", "numba"),
            Bar("Black-Scholes, 16 options", "jit", "Black-Scholes", "numba"),
            Bar("Biquad filter, by ge.scan", "codegen", "Biquad; a step", "numba"),
            Bar("LMS filter, by ge.scan", "codegen", "LMS filter, 16 taps; a step", "numba"),
            Bar("Cholesky, as index loops", "compile", "Cholesky, 200x200; warm"),
            Bar("Stencil, as index loops", "compile", "Stencil, 200x200; warm"),
            Bar("Edit distance, as index loops", "compile", "Edit distance, 200x200; warm"),
        ],
    ),
    Chart(
        "threads",
        "When does a second thread help?",
        "Speed-up over ge_core on one thread",
        [
            Bar("256 independent kernels", "threads", "256 kernels of 20 us, 2 threads"),
            Bar("Two stages, by map", "threads", "Two 100 us stages by map; an item"),
            Bar("Product of 512x512 matrices", "threads", "512x512x512 matmul, 2 threads"),
            Bar("Polynomial, 4 million doubles", "threads", "2 threads: Polynomial"),
            Bar("Silero VAD, frame by frame", "threads", "2 threads: Silero"),
            Bar("One Add on 16 floats", "threads", "2 threads: One Add"),
            Bar("x[x > 0].sum(), cold", "threads", "2 threads: Filter of 10000"),
        ],
    ),
]


def speedup_of(bar, rows):
    """Raises LookupError unless exactly one of the rows is the bar's."""
    found = [
        row.speedup
        for row in rows
        if (row.section, row.title) == (bar.section, bar.title)
        and bar.peer in (None, row.peer)
        and row.speedup is not None
    ]
    if len(found) != 1:
        raise LookupError(f"bench/charts.py needs one speed-up for {bar}, and has {len(found)}")
    return found[0]


def draw(chart, speedups, path):
    """Saves a bar for each speed-up, the largest first. Bars start at 1x on a logarithmic axis."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    labels = [bar.label for bar in chart.bars]
    speedups, labels = zip(*sorted(zip(speedups, labels, strict=True)), strict=True)
    low, high = min(speedups[0], 1), max(speedups[-1], 1)
    margin = max(high / low, 2) ** 0.15  # room for the figures at the bars' ends
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 9}):
        figure = Figure((6.4, 0.24 * len(labels) + 0.7), layout="constrained")
        figure.suptitle(chart.question, x=0.01, horizontalalignment="left", fontweight="bold")
        axes = figure.subplots()
        colours = [FASTER if speedup >= 1 else SLOWER for speedup in speedups]
        bars = axes.barh(labels, [speedup - 1 for speedup in speedups], 0.7, 1, color=colours)
        axes.bar_label(bars, [f"{x:,.{(x < 10) + (x < 2)}f}x" for x in speedups], padding=3)
        axes.set(xscale="log", xlim=(low / margin, high * margin))
        axes.set_xlabel(f"{chart.axis} (log scale)")
        axes.set_xticks([1], ["1x"])
        axes.minorticks_off()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.axvline(1, color="black", linewidth=0.6)
        figure.savefig(path, metadata={"Date": None})
