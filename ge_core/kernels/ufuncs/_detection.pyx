"""Gufuncs for object detection: pooling the boxes of an image, and suppressing overlaps.

Boxes are data, so each loop is bounded by the image's size, whatever their coordinates.
"""

from libc.math cimport ceil, floor, fmax, fmin, isfinite, round
from libc.stdint cimport int64_t, uintptr_t
from numpy cimport npy_intp

from ge_core._chain cimport fail
from ge_core.kernels.ufuncs._ufuncs cimport at, make_ufunc


ctypedef fused real:
    float
    double

cdef void* VALUE_ERROR = <void*>ValueError

cdef struct Image:
    const char* data
    npy_intp channels, height, width
    npy_intp channel_step, row_step, column_step

# The samples of one bin along one axis: sample i is at start + (i + 0.5) * size / count.
cdef struct Samples:
    double start, size, count
    double first, end  # the range of those that may touch the image

cdef struct Neighbours:
    npy_intp low, high
    double weight  # of the high one, or -1 if the position is outside


cdef inline double read(const char* data, npy_intp offset, real* _) noexcept nogil:
    return (<real*>(data + offset))[0]


cdef inline Image image_of(
    char** args, const npy_intp* counts, const npy_intp* steps, npy_intp i
) noexcept nogil:
    """For the two poolings, whose first operands are the images and the index of one."""
    cdef int64_t index = (<int64_t*>at(args, steps, 1, i))[0]
    return Image(
        at(args, steps, 0, i) + index * steps[5], counts[2], counts[3], counts[4],
        steps[6], steps[7], steps[8],
    )


cdef inline Samples samples_of(
    double start, double size, double count, npy_intp length
) noexcept nogil:
    cdef Samples samples = Samples(start, size, count, 0, count)
    if size > 0:
        samples.first = fmax(floor((-1 - start) * count / size) - 1, 0)
        samples.end = fmin(ceil((length - start) * count / size) + 1, count)
    return samples


cdef inline Neighbours neighbours_of(
    const Samples* samples, double i, npy_intp length, real* _
) noexcept nogil:
    cdef real position = <real>samples.start + <real>(
        <real>(i + 0.5) * <real>samples.size
    ) / <real>samples.count
    if not -1 <= position <= length:
        return Neighbours(0, 0, -1)
    cdef npy_intp low = <npy_intp>fmax(position, 0)
    if low >= length - 1:
        return Neighbours(length - 1, length - 1, 0)
    return Neighbours(low, low + 1, fmax(position, 0) - low)


cdef void align_bin(
    const Image* image, const Samples* rows, const Samples* columns, bint is_max,
    real* out, npy_intp out_step,
) noexcept nogil:
    """Every channel of one bin. A sample outside the image is 0."""
    cdef Neighbours y, x
    cdef npy_intp c, i, j, down, right, channels = image.channels, channel_step = image.channel_step
    cdef double taken = 0, total = rows.count * columns.count
    cdef real w00, w01, w10, w11, a, b, d, e
    cdef const char* pixel
    for c in range(image.channels):
        out[c * out_step] = 0
    for i in range(<npy_intp>fmax(rows.end - rows.first, 0)):
        y = neighbours_of(rows, rows.first + i, image.height, out)
        for j in range(<npy_intp>fmax(columns.end - columns.first, 0) if y.weight >= 0 else 0):
            x = neighbours_of(columns, columns.first + j, image.width, out)
            if x.weight < 0:
                continue
            w00, w01 = (1 - y.weight) * (1 - x.weight), (1 - y.weight) * x.weight
            w10, w11 = y.weight * (1 - x.weight), y.weight * x.weight
            pixel = image.data + y.low * image.row_step + x.low * image.column_step
            down, right = (y.high - y.low) * image.row_step, (x.high - x.low) * image.column_step
            for c in range(channels):
                a, b = w00 * (<real*>pixel)[0], w01 * (<real*>(pixel + right))[0]
                d, e = w10 * (<real*>(pixel + down))[0], w11 * (<real*>(pixel + down + right))[0]
                if is_max:  # of the weighted corners, as the spec's own test has it
                    a = max(a, b, d, e)
                    out[c * out_step] = max(out[c * out_step], a) if taken else a
                else:
                    out[c * out_step] += a + b + d + e
                pixel += channel_step
            taken += 1
    for c in range(image.channels):
        if not is_max:
            out[c * out_step] /= <real>fmax(total, 1)
        elif taken < total:
            out[c * out_step] = max(out[c * out_step], 0)


cdef bint read_box(const char* data, npy_intp step, double* box, real* kind) noexcept nogil:
    cdef int k
    for k in range(4):
        box[k] = read(data, k * step, kind)
        if not isfinite(box[k]) or abs(box[k]) > 1e9:
            fail(VALUE_ERROR, "a box has a coordinate that is not finite, or beyond 1e9")
            return False
    return True


cdef void align(
    char** args, const npy_intp* counts, const npy_intp* steps, real* kind
) noexcept nogil:
    """A box is (x, y, width, height). The settings are (sampling_ratio, is_max)."""
    cdef Image image
    cdef Samples rows, columns
    cdef npy_intp i, y, x
    cdef double box[4]
    cdef real height, width
    cdef int64_t ratio
    for i in range(counts[0]):
        image, ratio = image_of(args, counts, steps, i), (<int64_t*>at(args, steps, 3, i))[0]
        if not read_box(at(args, steps, 2, i), steps[9], box, kind):
            return
        height, width = <real>box[3] / counts[7], <real>box[2] / counts[8]
        for y in range(counts[7]):
            rows = samples_of(
                <real>box[1] + y * height, height, ratio or fmax(ceil(height), 0), image.height
            )
            for x in range(counts[8]):
                columns = samples_of(
                    <real>box[0] + x * width, width, ratio or fmax(ceil(width), 0), image.width
                )
                align_bin(
                    &image, &rows, &columns, (<int64_t*>(at(args, steps, 3, i) + steps[10]))[0],
                    <real*>(at(args, steps, 4, i) + y * steps[12] + x * steps[13]),
                    steps[11] // <npy_intp>sizeof(real),
                )


cdef inline npy_intp clamped(double position, npy_intp length) noexcept nogil:
    return <npy_intp>fmin(fmax(position, 0), length)


cdef void pool(
    char** args, const npy_intp* counts, const npy_intp* steps, real* kind
) noexcept nogil:
    """A box is (x1, y1, x2, y2), with both ends included. An empty bin is 0."""
    cdef Image image
    cdef npy_intp i, c, y, x, row, column, top, bottom, left, right
    cdef double box[4]
    cdef real height, width, best
    cdef const char* line
    for i in range(counts[0]):
        image = image_of(args, counts, steps, i)
        if not read_box(at(args, steps, 2, i), steps[9], box, kind):
            return
        for c in range(4):
            box[c] = round(box[c])
        height = <real>fmax(box[3] - box[1] + 1, 1) / counts[7]
        width = <real>fmax(box[2] - box[0] + 1, 1) / counts[8]
        for y in range(counts[7]):
            top = clamped(floor(y * height) + box[1], image.height)
            bottom = clamped(ceil((y + 1) * height) + box[1], image.height)
            for x in range(counts[8]):
                left = clamped(floor(x * width) + box[0], image.width)
                right = clamped(ceil((x + 1) * width) + box[0], image.width)
                for c in range(image.channels):
                    best = 0
                    for row in range(top, bottom):
                        line = image.data + c * image.channel_step + row * image.row_step
                        for column in range(left, right):
                            if row == top and column == left:
                                best = read(line, column * image.column_step, kind)
                            best = max(best, <real>read(line, column * image.column_step, kind))
                    line = at(args, steps, 4, i) + c * steps[11] + y * steps[12] + x * steps[13]
                    (<real*>line)[0] = best


cdef inline bint overlap(const float* a, const float* b, npy_intp step, float most) noexcept nogil:
    """Whether the intersection over the union is above `most`. Each has its low corner first."""
    cdef float height = min(a[2 * step], b[2 * step]) - max(a[0], b[0])
    cdef float width = min(a[3 * step], b[3 * step]) - max(a[step], b[step])
    if height <= 0 or width <= 0:
        return False
    cdef float first = (a[2 * step] - a[0]) * (a[3 * step] - a[step])
    cdef float second = (b[2 * step] - b[0]) * (b[3 * step] - b[step])
    return height * width / (first + second - height * width) > most


cdef inline bint comes_before(
    const char* scores, npy_intp step, int64_t a, int64_t b
) noexcept nogil:
    cdef float first = (<float*>(scores + a * step))[0], second = (<float*>(scores + b * step))[0]
    return first > second or (first == second and a < b)


cdef void sift_down(
    int64_t* heap, npy_intp size, npy_intp parent, const char* scores, npy_intp step
) noexcept nogil:
    """The heap grows downwards from `heap`: its item i is heap[-i]."""
    cdef int64_t item = heap[-parent]
    cdef npy_intp child = 2 * parent + 1
    while child < size:
        child += child + 1 < size and comes_before(scores, step, heap[-child - 1], heap[-child])
        if not comes_before(scores, step, heap[-child], item):
            break
        heap[-parent], parent, child = heap[-child], child, 2 * child + 1
    heap[-parent] = item


cdef void suppress(
    char** args, const npy_intp* counts, const npy_intp* steps, void* _
) noexcept nogil:
    """Gives the indices of the chosen boxes, best first, and then -1s. Its output is contiguous.

    The candidates wait in a heap at the output's end. The chosen ones fill the room that it leaves.
    """
    cdef npy_intp i, k, size, chosen, count = counts[1]
    cdef int64_t best, most_chosen
    cdef int64_t* out
    cdef int64_t* heap
    cdef const char* boxes
    cdef const char* scores
    cdef float most_overlap, least_score
    for i in range(counts[0] if count else 0):
        boxes, scores = at(args, steps, 0, i), at(args, steps, 1, i)
        most_chosen, out = (<int64_t*>at(args, steps, 2, i))[0], <int64_t*>at(args, steps, 5, i)
        most_overlap = (<float*>at(args, steps, 3, i))[0]
        least_score = (<float*>at(args, steps, 4, i))[0]
        if not 0 <= most_overlap <= 1:
            fail(VALUE_ERROR, "iou_threshold must be from 0 to 1")
            return
        heap, size, chosen = out + count - 1, 0, 0
        for k in range(count):
            if not (<float*>(scores + k * steps[8]))[0] <= least_score:
                heap[-size], size = k, size + 1
        for k in range(size // 2 - 1, -1, -1):
            sift_down(heap, size, k, scores, steps[8])
        while size and chosen < most_chosen:
            best, size = heap[0], size - 1
            heap[0] = heap[-size]
            sift_down(heap, size, 0, scores, steps[8])
            for k in range(chosen):
                if overlap(
                    <float*>(boxes + best * steps[6]), <float*>(boxes + out[k] * steps[6]),
                    steps[7] // <npy_intp>sizeof(float), most_overlap,
                ):
                    break
            else:
                out[chosen], chosen = best, chosen + 1
        for k in range(chosen, count):
            out[k] = -1


# From images that aren't empty, a valid index of one, a box of 4 numbers, and settings.
cdef bytes POOLING = b"(n,c,h,w),(),(k),(s)->(c,rows,columns)"
roi_align = make_ufunc(
    b"roi_align",
    {"flfl->f": (<uintptr_t>&align[float], 0), "dldl->d": (<uintptr_t>&align[double], 0)},
    POOLING,
)
roi_pool = make_ufunc(
    b"roi_pool",
    {"flfl->f": (<uintptr_t>&pool[float], 0), "dldl->d": (<uintptr_t>&pool[double], 0)},
    POOLING,
)
# From boxes of 4 numbers, their scores, the most to choose, and the two thresholds. A score
# threshold of NaN admits every box.
suppress_overlaps = make_ufunc(
    b"suppress_overlaps", {"fflff->l": (<uintptr_t>&suppress, 0)}, b"(n,k),(n),(),(),()->(n)"
)
