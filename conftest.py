"""For both the tests and the benchmarks."""

import signal

# A shell's background job starts with it ignored, and then nothing would stop an endless loop.
signal.signal(signal.SIGINT, signal.default_int_handler)
