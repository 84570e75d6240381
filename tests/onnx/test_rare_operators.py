"""Operators of detection, sampling and placement, against onnxruntime over their attributes."""

import itertools

import numpy as np
import pytest

from tests.onnx.nodes import Constant, agrees, refuses, result_of
from tests.support import assert_same, sample

each = pytest.mark.parametrize
IMAGES = sample((2, 3, 7, 9))
BOXES = np.float32(
    [[1, 1, 3, 3], [0.3, 2.2, 8.1, 6.4], [-6, -5, 30, 20], [4, 4, 4.2, 4.1], [20, 20, 25, 25]]
)


@each("mode", ["avg", "max"])
@each(
    ("opset", "coordinates"),
    [(10, None), (16, None), (16, "output_half_pixel"), (16, "half_pixel")],
)
def test_roi_align(mode, opset, coordinates):
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "opset": opset}
    for ratio, scale in itertools.product([0, 1, 3], [1.0, 0.5]):
        attrs |= {"sampling_ratio": ratio, "spatial_scale": scale}
        agrees("RoiAlign", IMAGES, BOXES, [0, 1, 1, 0, 0], output_height=2, output_width=3, **attrs)


def test_a_huge_box_costs_no_more_than_the_image():
    box = np.float32([[-1e8, -1e8, 1e8, 1e8]])
    assert abs(result_of("RoiAlign", IMAGES, box, [0])).max() < 1e-9


@each("scale", [1.0, 0.5])
def test_max_roi_pool(scale):
    rois = np.c_[np.float32([0, 1, 1, 0, 0]), BOXES]
    agrees("MaxRoiPool", IMAGES, rois, pooled_shape=[2, 3], spatial_scale=scale)


@each("centred", [0, 1])
def test_non_max_suppression(centred):
    boxes, scores = abs(sample((2, 60, 4))), sample((2, 3, 60)).round(1)
    overlap, least = np.float32([0.3]), np.float32([0.5])
    for limits in (
        [],
        [[5]],
        [[99], overlap],
        [[99], overlap, least],
        [[-1]],
        [[9], None, least * 99],
    ):
        agrees("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)
    assert result_of("NonMaxSuppression", boxes[:, :0], scores[..., :0], [3]).shape == (0, 3)


@each("mode", ["nearest", "linear", "cubic"])
@each("padding", ["zeros", "border", "reflection"])
@each("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    attrs = {"padding_mode": padding, "align_corners": corners}
    grid, old_name = 1.5 * sample((2, 6, 5, 2)), mode if mode == "nearest" else f"bi{mode}"
    agrees("GridSample", IMAGES, grid, mode=mode, **attrs)
    agrees("GridSample", IMAGES, grid, mode=old_name, opset=16, **attrs)
    if mode != "cubic":
        agrees("GridSample", sample((2, 2, 3, 4, 5)), sample((2, 3, 2, 4, 3)), mode=mode, **attrs)
    result_of("GridSample", IMAGES, np.float32([[[[np.nan, np.inf], [-1e30, 0]]]] * 2), **attrs)


def test_deform_conv():
    x, w = sample((2, 4, 6, 7)), sample((6, 2, 2, 3))
    agrees("DeformConv", x[:, :2], w, 2 * sample((2, 12, 5, 5)), opset=19)
    attrs = {"group": 2, "offset_group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    operands = x, w, sample((2, 24, 4, 4)), sample(6), sample((2, 12, 4, 4))
    agrees("DeformConv", *operands, dilations=[1, 2], opset=22, **attrs)


@each("size", [1, 3, 5, 9])
@each("beta", [0.75, 0.4])
def test_lrn(size, beta):
    agrees("LRN", IMAGES, size=size, alpha=0.5, beta=beta, bias=2.0)


def test_lrn_with_an_even_size_looks_further_ahead():
    found = result_of("LRN", np.float32([[1, 2, 3]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_same(found, np.float32([[1 / 5, 2 / 13, 3 / 9]]), 1e-6)


def test_batch_normalization():
    for shape, attrs in [
        ((3, 7, 9), {"opset": 7, "spatial": 0}),
        ((3,), {"opset": 7, "spatial": 1}),
        ((3,), {"opset": 15, "training_mode": 1, "momentum": 0.7, "outputs": 3}),
    ]:
        parameters = (abs(sample(shape, seed=i)) for i in range(4))
        agrees("BatchNormalization", IMAGES, *parameters, epsilon=0.1, **attrs)


def test_placements():
    for k in -9, -1, 0, 2:
        agrees("EyeLike", IMAGES[0, 0], k=k, dtype=7)
    agrees("ReverseSequence", IMAGES, [2, 1, 2])
    agrees("ReverseSequence", IMAGES, [3, 2], batch_axis=0, time_axis=1)
    for mode, starts in ("linear", None), ("linear", [0, 5]), ("circular", [6, 13]):
        agrees("TensorScatter", IMAGES, sample((2, 3, 2, 9)), starts, mode=mode, opset=24)
    x = IMAGES[:, :, :2, :2]
    indices, window = (
        3 * np.arange(24).reshape(x.shape),
        {"kernel_shape": [2, 2], "strides": [2, 2]},
    )
    agrees("MaxUnpool", x, indices, **window)
    agrees("MaxUnpool", x, indices, [2, 3, 5, 5], **window)
    agrees("Col2Im", sample((2, 12, 12)), [4, 6], [2, 3])
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    agrees("Col2Im", sample((2, 12, 9)), Constant([4, 6]), Constant([2, 3]), **window)
    agrees("Col2Im", sample((1, 8, 12)), [3, 4, 3], [2, 2, 2])


def test_det_and_bit_cast():
    agrees("Det", IMAGES[..., :3, :3])
    assert_same(result_of("BitCast", IMAGES, to=6, opset=26), IMAGES.view(np.int32))


def test_bad_nodes_are_refused():
    refuses("out of bounds", "RoiAlign", IMAGES, BOXES[:1], [2])
    refuses("not finite", "RoiAlign", IMAGES, BOXES[:1] * np.nan, [0])
    refuses("rows of 4", "RoiAlign", IMAGES, BOXES[:1, :3], [0])
    refuses("some pixels", "RoiAlign", IMAGES[:, :, :0], BOXES[:1], [0])
    refuses("must be positive", "MaxRoiPool", IMAGES, sample((1, 5)), pooled_shape=[0, 1])
    refuses("iou_threshold", "NonMaxSuppression", BOXES[None], sample((1, 1, 5)), 1, np.float32(2))
    refuses("batch, box, 4", "NonMaxSuppression", BOXES[None], sample((1, 1, 4)))
    refuses("doesn't fit", "GridSample", IMAGES, IMAGES)
    refuses("offset must have", "DeformConv", IMAGES, IMAGES, IMAGES)
    refuses("out of bounds", "ReverseSequence", IMAGES, [2, 3, 2])
    refuses("out of bounds", "ReverseSequence", IMAGES, [2, -1, 2])
    refuses("out of bounds", "TensorScatter", IMAGES, IMAGES, [0, 1], opset=24)
    refuses("not the columns", "Col2Im", sample((2, 12, 11)), [4, 6], [2, 3])
    refuses("positive size", "LRN", IMAGES, size=0)
    refuses("differ in width", "BitCast", IMAGES, to=7, opset=26)
