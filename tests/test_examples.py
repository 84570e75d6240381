import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.signal import resample_poly

from tests import assets

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("tool", ["ctypes", "cffi", "cython", "numba"])
def test_kernel_examples(tool):
    result = run_example(f"kernels/with_{tool}.py")
    assert result.stdout == "[3. 6. 9.]\n", result.stderr


def test_kalman_fit_recovers_the_noise_levels():
    result = run_example("kalman_fit.py")
    assert result.returncode == 0, result.stderr
    words = result.stdout.split()
    assert (float(words[1]), float(words[5])) == pytest.approx((0.3, 2.0), rel=0.1)


def test_median_engine():
    result = run_example("median_engine.py")
    assert result.returncode == 0, result.stderr
    alone, in_a_graph, *plan = result.stdout.splitlines()
    assert alone.endswith("[2. 4. 5. 4. 5.]") and in_a_graph.endswith("[ 8.  8. 10.]")
    assert "median  moving_median" in plan[-1]


def covered(segments):
    times = np.arange(0, 30, 0.01)
    return np.any([(start <= times) & (times < end) for start, end in segments], axis=0)


WAV_FORMS = {
    "as published": lambda x: (16_000, x),
    "stereo floats": lambda x: (16_000, np.stack([x, x], axis=1) / np.float32(32768)),
    "32 bits at 44.1 kHz": lambda x: (44_100, (resample_poly(x, 441, 160) * 65536).astype("i4")),
}


@pytest.mark.parametrize("form", WAV_FORMS)
def test_voice_activity_finds_the_published_speaker_turns(tmp_path, form):
    wavfile.write(tmp_path / "talk.wav", *WAV_FORMS[form](wavfile.read(assets.speech_file())[1]))
    result = run_example("voice_activity.py", tmp_path / "talk.wav", "--model", assets.silero())
    assert result.returncode == 0, result.stderr
    found = [tuple(map(float, line.split())) for line in result.stdout.splitlines()]
    turns = np.loadtxt(assets.speech_file("rttm"), usecols=(3, 4)).cumsum(axis=1)
    assert np.mean(covered(found) == covered(turns)) > 0.97


def test_voice_activity_on_an_empty_recording_and_on_a_text_file(tmp_path):
    wavfile.write(tmp_path / "empty.wav", 8_000, np.zeros(0, np.int16))
    result = run_example("voice_activity.py", tmp_path / "empty.wav", "--model", assets.silero())
    assert (result.returncode, result.stdout) == (0, "")
    result = run_example("voice_activity.py", __file__, "--model", assets.silero())
    assert result.returncode == 1 and result.stderr.startswith("can't read")


def test_the_voice_server_gives_each_caller_the_answers_of_a_stream_of_its_own():
    options = "--model", assets.silero(), "--calls", "24", "--slots", "6", "--seconds", "0.3"
    result = run_example("voice_server.py", assets.speech_file(), *options)
    assert result.returncode == 0, result.stderr
    lines = dict(line.split(": ", 1) for line in result.stdout.splitlines())
    assert lines["Calls"].startswith("24,")
    assert float(lines["Largest difference from separate Streams"]) < 1e-5
    assert "p99" in lines["Latency"] and int(lines["Streams that one core holds"].split()[0]) > 0
