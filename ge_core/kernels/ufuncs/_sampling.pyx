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
    BLOCK = 64

cdef enum Padding:
    ZEROS, BORDER, REFLECTION

cdef struct Rule:
    Padding padding
    bint aligns_corners

# One image and its samples. The pointers are borrowed from the gufunc's operands.
cdef struct Job:
    const char* image
    const int64_t* lengths  # [rank]
    const char* positions
    char* out
    const npy_intp* steps   # the gufunc's
    npy_intp channels
    int rank, taps
    Rule rule
    bint is_normalised      # whether positions run from -1 to 1, or else count pixels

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


cdef inline real position_of(const Job* job, npy_intp sample, int axis, real* _) noexcept nogil:
    cdef real x = (<real*>(job.positions + sample * job.steps[8] + axis * job.steps[9]))[0]
    if not job.is_normalised:
        return x
    x = (x + <real>1) * <real>(job.lengths[axis] - job.rule.aligns_corners)
    return (x - <real>(not job.rule.aligns_corners)) * <real>0.5


cdef void take_sample(const Job* job, npy_intp sample, real* kind) noexcept nogil:
    """Every channel of any one sample."""
    cdef npy_intp offsets[MAX_TAPS]
    cdef real weights[MAX_TAPS]
    cdef int64_t near[4]
    cdef real shares[4]
    cdef npy_intp channel, stride = job.steps[6]
    cdef int axis, found, i, j, count = 1
    cdef real total
    offsets[0], weights[0] = 0, 1
    for axis in range(job.rank - 1, -1, -1):
        total = position_of(job, sample, axis, kind)
        find_taps(total, job.lengths[axis], job.taps, job.rule, near, shares)
        found = 0
        for j in range(job.taps):  # leave out the zeros
            near[found], shares[found] = near[j], shares[j]
            found += near[j] >= 0
        for j in range(found - 1, -1, -1):  # the first block is overwritten last
            for i in range(count):
                offsets[j * count + i] = offsets[i] + near[j] * stride
                weights[j * count + i] = weights[i] * shares[j]
        count, stride = count * found, stride * job.lengths[axis]
    for channel in range(job.channels):
        total = 0
        for i in range(count):
            total += weights[i] * (<real*>(job.image + channel * job.steps[5] + offsets[i]))[0]
        (<real*>(job.out + channel * job.steps[11] + sample * job.steps[12]))[0] = total


cdef void blend_planes(const Job* job, npy_intp first, npy_intp end, real* kind) noexcept nogil:
    """At most BLOCK linear samples of rank 2. Those whose four pixels are all inside go a channel
    at a time, since the planes of an image may all fall in one set of the cache."""
    cdef npy_intp sources[BLOCK]
    cdef npy_intp targets[BLOCK]
    cdef real weights[BLOCK][4]
    cdef npy_intp right = job.steps[6], down = job.lengths[1] * right
    cdef npy_intp i, channel, row, column, count = 0
    cdef real x, y, left, up
    cdef const char* plane
    cdef const char* pixel
    cdef char* out
    for i in range(first, end):
        y, x = position_of(job, i, 0, kind), position_of(job, i, 1, kind)
        if not (0 <= <double>y < job.lengths[0] - 1 and 0 <= <double>x < job.lengths[1] - 1):
            take_sample(job, i, kind)
            continue
        row, column = <npy_intp>y, <npy_intp>x
        y, x = y - row, x - column
        up, left = <real>1 - y, <real>1 - x
        sources[count], targets[count] = row * down + column * right, i * job.steps[12]
        weights[count][0], weights[count][1] = up * left, up * x
        weights[count][2], weights[count][3] = y * left, y * x
        count += 1
    for channel in range(job.channels):
        plane, out = job.image + channel * job.steps[5], job.out + channel * job.steps[11]
        for i in range(count):
            pixel = plane + sources[i]
            (<real*>(out + targets[i]))[0] = (
                weights[i][0] * (<real*>pixel)[0] + weights[i][1] * (<real*>(pixel + right))[0]
                + weights[i][2] * (<real*>(pixel + down))[0]
                + weights[i][3] * (<real*>(pixel + down + right))[0]
            )


cdef void sample_images(
    char** args, const npy_intp* counts, const npy_intp* steps, real* kind
) noexcept nogil:
    cdef Job job
    cdef const int64_t* settings
    cdef npy_intp item, i
    for item in range(counts[0]):
        settings = <int64_t*>at(args, steps, 3, item)
        job = Job(
            at(args, steps, 0, item), <int64_t*>at(args, steps, 1, item), at(args, steps, 2, item),
            at(args, steps, 4, item), steps, counts[1], counts[3], settings[0],
            Rule(<Padding>settings[1], settings[2]), settings[3],
        )
        if job.rank == 2 and job.taps == 2:
            for i in range((counts[4] + BLOCK - 1) // BLOCK):
                blend_planes(&job, i * BLOCK, min((i + 1) * BLOCK, counts[4]), kind)
        else:
            for i in range(counts[4]):
                take_sample(&job, i, kind)


MOST_TAPS = MAX_TAPS
PADDINGS = ("zeros", "border", "reflection")
# From an image whose axes are flattened, their positive lengths, positions, and four settings: the
# taps along an axis, the index of the padding, `aligns_corners` and `is_normalised`. The lengths
# and the settings are contiguous.
sample = make_ufunc(
    b"sample",
    {
        "flfl->f": (<uintptr_t>&sample_images[float], 0),
        "dldl->d": (<uintptr_t>&sample_images[double], 0),
    },
    b"(c,p),(r),(s,r),(k)->(c,s)",
)
