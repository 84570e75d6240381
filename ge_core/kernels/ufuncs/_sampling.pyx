"""A gufunc that reads an image of any rank between its pixels."""

from libc.math cimport fabs, fmod
from libc.stdint cimport int64_t, uintptr_t
from numpy cimport npy_intp

from ge_core.kernels.ufuncs._ufuncs cimport at, make_ufunc


ctypedef fused real:
    float
    double

cdef enum:
    MAX_TAPS = 256  # the pixels that one sample may read

cdef enum Padding:
    ZEROS, BORDER, REFLECTION

cdef struct Rule:
    Padding padding
    bint aligns_corners

cdef double CUBIC = -0.75  # Keys's parameter, as in PyTorch


cdef double reflected(double position, double length, bint aligns_corners) noexcept nogil:
    cdef double low = 0 if aligns_corners else -0.5, period = 2 * (length - aligns_corners)
    if 0 <= position <= length - 1:
        return position
    cdef double phase = fmod(fabs(position - low), period) if period else 0
    return min(phase, period - phase) + low


cdef inline double clamped(double x, double low, double high) noexcept nogil:
    """NaN becomes `low`."""
    x = x if x > low else low
    return x if x < high else high


cdef inline int64_t rounded_down(double x) noexcept nogil:
    cdef int64_t whole = <int64_t>x
    return whole - (x < whole)


cdef inline void find_taps(
    double position, int64_t length, int taps, Rule rule, int64_t* pixels, real* weights
) noexcept nogil:
    """Along one axis: 1, 2 or 4 pixels and their weights. A pixel of -1 stands for a zero."""
    cdef int i
    if rule.padding == REFLECTION and taps < 4:
        position = reflected(position, length, rule.aligns_corners)
    if rule.padding != ZEROS and taps < 4:
        position = clamped(position, 0, length - 1)
    position = clamped(position, -1e15, 1e15)
    cdef int64_t pixel = rounded_down(position)
    cdef real after = <real>(position - pixel), before = 1 - after
    if taps == 1:  # a tie goes to the even pixel
        pixel += (after > 0.5) | (after == 0.5) & pixel & 1
        weights[0] = 1
    elif taps == 2:
        weights[0], weights[1] = before, after
    else:
        pixel -= 1
        weights[0], weights[3] = CUBIC * after * before * before, CUBIC * before * after * after
        weights[1] = ((CUBIC + 2) * after - (CUBIC + 3)) * after * after + 1
        weights[2] = ((CUBIC + 2) * before - (CUBIC + 3)) * before * before + 1
    for i in range(taps):
        if rule.padding == ZEROS:
            pixels[i] = pixel + i if <size_t>(pixel + i) < <size_t>length else -1
        elif rule.padding == REFLECTION and taps == 4:
            pixels[i] = <int64_t>clamped(
                reflected(pixel + i, length, rule.aligns_corners), 0, length - 1
            )
        else:
            pixels[i] = min(max(pixel + i, 0), length - 1)


cdef inline void blend_four(
    const char* image, const npy_intp* counts, const npy_intp* steps, int64_t width,
    real y, real x, char* out,
) noexcept nogil:
    """The usual sample: a linear one from a plane, with all four pixels inside."""
    cdef int64_t row = <int64_t>y, column = <int64_t>x
    cdef npy_intp right = steps[6], down = width * right
    cdef npy_intp channel_step = steps[5], out_step = steps[11]
    cdef const char* pixel = image + row * down + column * right
    y, x = y - row, x - column
    cdef real up = 1 - y, left = 1 - x
    cdef real w00 = up * left, w01 = up * x, w10 = y * left, w11 = y * x
    for _ in range(counts[1]):
        (<real*>out)[0] = (
            w00 * (<real*>pixel)[0] + w01 * (<real*>(pixel + right))[0]
            + w10 * (<real*>(pixel + down))[0] + w11 * (<real*>(pixel + down + right))[0]
        )
        pixel += channel_step
        out += out_step


cdef inline void sample_image(
    char** args, const npy_intp* counts, const npy_intp* steps, npy_intp item, real* _
) noexcept nogil:
    cdef const char* image = at(args, steps, 0, item)
    cdef const char* lengths = at(args, steps, 1, item)
    cdef const char* positions = at(args, steps, 2, item)
    cdef const char* settings = at(args, steps, 3, item)
    cdef char* out = at(args, steps, 4, item)
    cdef int rank = counts[3], taps = (<int64_t*>settings)[0]
    cdef Rule rule = Rule(
        <Padding>(<int64_t*>(settings + steps[10]))[0], (<int64_t*>(settings + 2 * steps[10]))[0]
    )
    cdef npy_intp channel_step = steps[5], out_step = steps[11], channels = counts[1]
    cdef npy_intp offsets[MAX_TAPS]
    cdef real weights[MAX_TAPS]
    cdef int64_t near[4]
    cdef real shares[4]
    cdef npy_intp sample, channel, stride
    cdef int axis, count, found, i, j
    cdef int64_t length
    cdef real total
    cdef real x, y
    cdef int64_t height = (<int64_t*>lengths)[0]
    cdef int64_t width = (<int64_t*>(lengths + (rank - 1) * steps[7]))[0]
    for sample in range(counts[4]):
        if rank == 2 and taps == 2:
            y = (<real*>(positions + sample * steps[8]))[0]
            x = (<real*>(positions + sample * steps[8] + steps[9]))[0]
            if 0 <= <double>y < height - 1 and 0 <= <double>x < width - 1:
                blend_four(image, counts, steps, width, y, x, out + sample * steps[12])
                continue
        count, stride, offsets[0], weights[0] = 1, steps[6], 0, 1
        for axis in range(rank - 1, -1, -1):
            length = (<int64_t*>(lengths + axis * steps[7]))[0]
            total = (<real*>(positions + sample * steps[8] + axis * steps[9]))[0]
            find_taps(total, length, taps, rule, near, shares)
            found = 0
            for j in range(taps):  # leave out the zeros
                near[found], shares[found] = near[j], shares[j]
                found += near[j] >= 0
            for j in range(found - 1, -1, -1):  # the first block is overwritten last
                for i in range(count):
                    offsets[j * count + i] = offsets[i] + near[j] * stride
                    weights[j * count + i] = weights[i] * shares[j]
            count, stride = count * found, stride * length
        for channel in range(channels):
            total = 0
            for i in range(count):
                total += weights[i] * (<real*>(image + channel * channel_step + offsets[i]))[0]
            (<real*>(out + channel * out_step + sample * steps[12]))[0] = total


cdef void sample_images(
    char** args, const npy_intp* counts, const npy_intp* steps, real* kind
) noexcept nogil:
    for item in range(counts[0]):
        sample_image(args, counts, steps, item, kind)


MOST_TAPS = MAX_TAPS
PADDINGS = ("zeros", "border", "reflection")
# From an image whose axes are flattened, their positive lengths, positions in pixels, and three
# settings: the taps along an axis, the index of the padding, and whether corners are aligned.
sample = make_ufunc(
    b"sample",
    {
        "flfl->f": (<uintptr_t>&sample_images[float], 0),
        "dldl->d": (<uintptr_t>&sample_images[double], 0),
    },
    b"(c,p),(r),(s,r),(k)->(c,s)",
)
