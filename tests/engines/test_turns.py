"""numba's workqueue layer aborts the process if two parallel functions overlap."""

import pytest

from tests.support import run_script


@pytest.mark.parametrize("form", ["over arrays", "caller", "cfunc", "python"])
def test_parallel_numba_kernels_take_turns(form):
    run_script(f"""
        os.environ |= {{"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "2"}}
        from concurrent.futures import ThreadPoolExecutor
        import numba

        @numba.njit(parallel=True)
        def work():
            total = 0.0
            for i in numba.prange(300_000):
                total += np.sin(i)
            return total

        @numba.njit(parallel=True)
        def over_arrays(x, y):
            if x[0] < 0:
                raise ValueError("negative")
            for i in numba.prange(len(x)):
                y[i] = np.sin(x[i])

        def make_kernel(form):
            if form == "over arrays":
                return ge.NativeKernel(over_arrays, lambda descs: descs)
            if form == "caller":
                caller = numba.njit(lambda x, y: over_arrays(x, y))
                return ge.NativeKernel(caller, lambda descs: descs)
            if form == "cfunc":
                return ge.NativeKernel(numba.cfunc("intc(voidptr)")(lambda _: work() > 1e9))
            return work

        kernel, g, x = make_kernel({form!r}), ge.Graph(), np.ones(300_000)
        value = g.input("x", x.dtype, x.shape)
        for group in (0, 1):
            with g.group(group):
                g.output(g.call(kernel, *[value][kernel is work :]))
        exe = g.compile(threads=2, scheduler="parallel")
        if {form!r} == "over arrays":
            assert type(exe.submit(-x).exception()) is ValueError and exe(x)[1][-1] == np.sin(1)
        with ThreadPoolExecutor(3) as callers:
            futures = [submit(x) for submit in [exe.submit, lambda x: callers.submit(exe, x)] * 8]
            assert len([*exe.map([x] * 8), *(future.result() for future in futures)]) == 24
        assert numba.threading_layer() == "workqueue"
    """)
