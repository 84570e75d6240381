"""Small ONNX graphs with open sizes, for every built-in operator."""

from typing import NamedTuple

import numpy as np

f = np.float32
RANDOM = np.random.default_rng(0)
END = np.iinfo(np.int64).max


class Case(NamedTuple):
    """`nodes` are in ONNX's text form, and the values whose names start with y are the outputs.

    An operand that is a string is an input: a dtype other than float, if any, then sizes in terms
    of a, b and c. Any other operand is a constant. `plans` counts those for sizes of like
    magnitude: one for the first call and one for the rest, unless there are segments too.
    """

    nodes: str
    operands: dict
    opset: int
    plans: int


CASES = []


def case(nodes, opset=23, plans=2, **operands):
    CASES.append(Case(nodes, operands, opset, plans))


def weights(*shape):
    return RANDOM.standard_normal(shape).astype(f)


def each(names, template, **operands):
    for name in names.split():
        case(template.replace("OP", name), **operands)


# Elementwise.
each(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round "
    "Sigmoid Sign Sin Sinh Sqrt Tan Tanh Relu HardSwish IsNaN IsInf Elu Celu Selu LeakyRelu "
    "HardSigmoid ThresholdedRelu Softplus Softsign Gelu Identity Expm1 Log1p Cast<to=6>",
    "y = OP(x)",
    x="a, b",
)
each(
    "Add Sub Mul Div Pow Equal Less LessOrEqual Greater GreaterOrEqual PRelu Mod<fmod=1> CastLike",
    "y = OP(x, z)",
    x="a, b",
    z="b",
)
each("Max Min Sum Mean", "y = OP(x, z, w)", x="a, 1", z="b", w="a, b")
each("And Or Xor", "t = Not(x) y = OP(t, z)", x="bool a, b", z="bool a, 1")
each(
    'BitwiseAnd BitwiseOr BitwiseXor BitShift<direction="LEFT">',
    "t = BitwiseNot(x) y = OP(t, z)",
    x="uint8 a, b",
    z="uint8 b",
)
case("y = Where(m, x, z)", m="bool a, 1", x="b", z="a, b")
case("y = Clip(x, low, high)", x="a, b", low=f(0), high=f(1))
case("y, y1 = Dropout(x)", x="a, b")
case("y = Add(x, z)", x="a", z="b", plans=None)  # mostly an error

case("y = BitCast<to=6>(x)", x="a, b", opset=26)

# Random numbers. These are the same in every call, since an Executor's stream goes on.
each("RandomNormalLike<scale=0.0> RandomUniformLike<high=0.0>", "y = OP(x)", x="a, b")
each(
    "RandomNormal<shape=[1],scale=0.0> RandomUniform<shape=[1],high=0.0>",
    "t = OP() y = Add(x, t)",
    x="a, b",
)
case("t = Sub(x, x) y = Bernoulli(t)", x="a, b")
case("y = Multinomial<sample_size=3>(x)", x="a, 1")

# Text. Its operators are Python kernels, so a plan learns their results' sizes in mid-run.
GRAMS = 'mode="TF", min_gram_length=1, max_gram_length=1, ngram_counts=[0], ngram_indexes=[1,0]'
case(f"y = TfIdfVectorizer<{GRAMS}, pool_int64s=[0,2]>(x)", x="int64 a, b")
case("t = Cast<to=8>(x) y = StringNormalizer(t)", x="int64 a")

# Attention.
case("y = Attention<is_causal=1>(q, k, k)", q="a, 4, b, 8", k="a, 2, c, 8")
case(
    "y, y1, y2 = Attention<q_num_heads=2, kv_num_heads=2>(q, q, q, m, p, p)",
    q="a, b, 8", m="bool a, 1, b, b + c", p="a, 2, c, 4",
)  # fmt: skip
case("y = RotaryEmbedding(x, t, t, i)", x="a, 2, b, 8", t=weights(3, 4), i="int64 a, b")

# Fourier transforms.
each("DFT DFT<onesided=1> DFT<inverse=1>", "y = OP(x)", x="a, 6, 1")
case("y = DFT(x)", x="a, b, 2")
case("y = STFT(x, step, w)", x="a, 16 + b, 1", step=3, w=weights(8))
case("y = STFT(x, step, w)", x="a, 300 + b", step=3, w=weights(256))
case(
    "t = MelWeightMatrix(n, n, rate, low, high) y = MatMul(x, t)",
    x="a, 5", n=8, rate=8000, low=f(0), high=f(4000),
)  # fmt: skip

# Detection, sampling and placement.
case("i = ArgMax<axis=1,keepdims=0>(z) y = RoiAlign(x, r, i)", x="1, 2, a, b", r="c, 4", z="c, 1")
case("y = MaxRoiPool<pooled_shape=[2,2]>(x, r)", x="1, 2, a, b", r=f([[0, 1, 2, 9, 8]]))
case("y = NonMaxSuppression(x, s, k)", x="1, a, 4", s="1, b, a", k=[3], plans=None)
each(
    'GridSample GridSample<padding_mode="reflection">',
    "y = OP(x, g)",
    x="2, 3, a, b",
    g="2, c, 2, 2",
)
case("y = DeformConv(x, w, o)", x="1, 2, a, b", w=weights(3, 2, 1, 1), o="1, 2, a, b")
case("y = EyeLike<k=1>(x)", x="a, b")
case("y = ReverseSequence(x, n)", x="a + 2, b, 3", n="int64 b")
case("y = TensorScatter(x, u, n)", x="a, b + 3, 2", u="a, 1, 2", n="int64 a", opset=24)
case("y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)", x="a, 2, b", i="int64 a, 2, b")
case("y = Col2Im(x, image, block)", x="a, 4 * b, 6", image=[3, 4], block=[2, 2])
case("y = Det(x)", x="a, 3, 3")

# Reductions and normalisations.
case("y = LRN<size=3>(x)", x="a, 4, b, c")
for axes in ([0], [1], [0, 1]):
    each("ReduceSum ReduceMean ReduceMax", "y = OP(x, axes)", x="a, b", axes=axes)
each(
    "ReduceProd ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp",
    "y = OP(x, axes)",
    x="a, b",
    axes=[1],
)
each("ArgMax ArgMin<axis=1,select_last_index=1> Softmax<axis=0>", "y = OP(x)", x="a, b")
each("Softmax LogSoftmax Hardmax LpNormalization", "y = OP(x)", x="a, b")
case("y, y1 = TopK(x, k)", x="a, b", k=[2])
case("k = Shape<start=1>(z) y, y1 = TopK<axis=0>(x, k)", x="a + b, 3", z="1, a")
each("CumSum CumSum<exclusive=1,reverse=1>", "y = OP(x, axis)", x="a, b", axis=1)
case("y = CumProd(x, axis)", x="a, b", axis=0, opset=26)
case("y, y1, y2 = LayerNormalization(x, s, s)", x="a, b", s="b")
each(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
    "y = OP(x, s)",
    x="a, 3, 8",
    s=weights(8),
)
case("y = BatchNormalization(x, s, s, s, v)", x="a, 4, b", s=weights(4), v=f([1, 2, 3, 4]))
each(
    "InstanceNormalization GroupNormalization<num_groups=2>",
    "y = OP(x, s, s)",
    x="a, 4, b",
    s=weights(4),
)

# Products.
case("y = MatMul(x, z)", x="a, b", z="b, c")
case("y = MatMul(x, w)", x="a, b, 8", w=weights(8, 5))
case("y = MatMul(x, z)", x="int64 a, b", z="int64 b")
case("y = Gemm<transA=1>(x, z, w)", x="b, a", z="b, c", w="c")
case('y = Einsum<equation="hid,hjd->hij">(x, z)', x="2, a, 8", z="2, b, 8")
case('y = Einsum<equation="ii->i">(x)', x="a, a")
case('y = Einsum<equation="ij,jk,k->i">(x, z, w)', x="a, b", z="b, c", w="c")
case('y = Einsum<equation="ij,jk,kl,l->i">(x, z, w, v)', x="a, b", z="b, c", w="c, a", v="a")
case("y = Attention<is_causal=1>(q, k, k)", q="2, 2, a, 8", k="2, 2, b, 8")
case(
    "y, y1, y2 = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k, m, past, past)",
    q="2, a, 16",
    k="2, a, 8",
    m="a, a + b",
    past="2, 2, b, 4",
)
case("y = RotaryEmbedding(x, t, t, p)", x="2, 2, a, 8", t=weights(9, 4), p="int64 2, a")

# Windows.
SAME = 'auto_pad="SAME_UPPER"'
for how in (
    "kernel_shape=[2,2], strides=[2,2]",
    "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]",
    "kernel_shape=[3,2], strides=[2,3], ceil_mode=1",
    "kernel_shape=[3,3], strides=[3,2], dilations=[1,2], pads=[1,0,2,1], ceil_mode=1",
    f"kernel_shape=[3,4], strides=[2,3], {SAME}",
    'kernel_shape=[2,1], strides=[2,2], auto_pad="SAME_LOWER", ceil_mode=1',
):
    for pool in ("MaxPool", "AveragePool"):
        case(f"y = {pool}<{how}>(x)", x="1, 3, a, b")
case("y, y1 = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)", x="1, 2, a, b")
case(f"y = AveragePool<kernel_shape=[3], strides=[2], count_include_pad=1, {SAME}>(x)", x="a, 2, b")
case("y = AveragePool<kernel_shape=[8], strides=[8], ceil_mode=1>(x)", x="a, 2, b", plans=None)
case("y = LpPool<kernel_shape=[3], strides=[2]>(x)", x="a, 2, b")
each("GlobalAveragePool GlobalMaxPool GlobalLpPool", "y = OP(x)", x="a, 2, 2, b")
for how in ("pads=[1,1,1,1]", "strides=[2,2]", f"strides=[2,3], {SAME}"):
    case(f"y = Conv<{how}>(x, w)", x="1, 4, a, b", w=weights(5, 4, 3, 3))
    case(f"y = Conv<{how}, group=4>(x, w)", x="1, 4, a, b", w=weights(4, 1, 3, 3))
    case(f"y = ConvTranspose<{how}>(x, w)", x="1, 4, a, b", w=weights(4, 2, 3, 3))
case("y = ConvTranspose<strides=[2], dilations=[9]>(x, w)", x="a, 4, b", w=weights(4, 2, 3))
case("y = Conv<strides=[2]>(x, w)", x="a, 4, b", w=weights(4, 4, 1))
case("y = ConvTranspose<strides=[4], pads=[2,2]>(x, w)", x="a, 4, b", w=weights(4, 2, 8))
POOL = "MaxPool<kernel_shape=[2,2], strides=[2,2]>"
case(
    f"t = Conv<pads=[1,1,1,1]>(x, w) u = {POOL}(t) v = Conv<pads=[1,1,1,1]>(u, w) y = {POOL}(v)",
    x="1, 4, a + 20, b + 20",
    w=weights(4, 4, 3, 3),
)

# Resize.
for how in (
    'mode="nearest"',
    'nearest_mode="floor", coordinate_transformation_mode="asymmetric"',
    'mode="linear", coordinate_transformation_mode="align_corners"',
    'mode="linear", coordinate_transformation_mode="pytorch_half_pixel"',
    'mode="cubic", exclude_outside=1, coordinate_transformation_mode="half_pixel_symmetric"',
    'mode="linear", antialias=1',
):
    case(f"y = Resize<{how}>(x, , s)", x="2, a, b", s=f([1, 2, 0.5]), plans=3)
    case(f"s = Shape(z) y = Resize<{how}>(x, , , s)", x="2, a, 4 * b", z="2, 3 * c, c", plans=3)
case("y = Resize(x, , s)", x="a, b", s=f([0.7, 1 / 3]), plans=5)
case('y = Resize<mode="linear">(x, , , s)', x="a, b", s=[7, 100])
case('y = Resize<keep_aspect_ratio_policy="not_larger">(x, , , s)', x="a, b", s=[7, 100])
for mode in ("nearest", "linear"):
    how = f'mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize"'
    case(f"y = Resize<{how}>(x, r, , s)", x="a, b", r=f([0.1, -0.2, 0.7, 1.1]), s=[5, 9])
case("y = Upsample(x, s)", x="a, b", s=f([2, 1.5]), opset=9)

# Layout.
each("Transpose Flatten<axis=2> Shape Size", "y = OP(x)", x="a, 3, b")
case("y = Reshape(x, s)", x="a, b, 6", s=[0, -1, 2])
case("t = Transpose<perm=[1,0,2]>(x) y = Reshape(t, s)", x="a, b, 6", s=[-1, 3])
case("t = Unsqueeze(x, axes) y = Squeeze(t, axes) y1 = Squeeze(t)", x="a, b", axes=[1])
case("y = Concat<axis=1>(x, z, x)", x="a, b", z="a, c")
case("y, y1 = Split<num_outputs=2>(x)", x="a, b")
case("y, y1, y2 = Split<axis=1, num_outputs=3>(x)", x="a, b")
case("s = Shape(z) y, y1 = Split(x, s)", x="a + b, 2", z="a, b")
for bounds in ([1, END, 1], [0, -1, 2], [-1, -END, -1], [-3, END, 1], [1, END, 3]):
    start, end, step = ([n] for n in bounds)
    nodes = "t = Slice(x, s, e, axes, k) y = Neg(t) y1 = ReduceMax(t)"
    case(nodes, x="a, b", s=start, e=end, axes=[1], k=step)
case("e = Shape(x) y = Slice(w, s, e)", x="a", w=weights(80, 4), s=[0])
case("e = Shape(x) s = Sub(e, one) y = Slice(w, s, e)", x="a", w=np.arange(30), one=[1], plans=None)
case("s = Shape(z) y = Expand(x, s)", x="a, 1", z="c, 1, b")
case("s = Shape(x) y = ConstantOfShape(s)", x="a, b")
case("y = Tile(x, r)", x="a, b", r=[2, 3])
case("r = Shape(z) y = Tile(x, r)", x="2, 3", z="a, b")
for mode in ("constant", "reflect", "edge", "wrap"):
    case(f'y = Pad<mode="{mode}">(x, p)', x="a, b", p=[1, 3, 2, -1])
    case(
        f's = Shape(z) p = Concat<axis=0>(s, s) y = Pad<mode="{mode}">(x, p)',
        x="2 * a + 9",
        z="b",
    )
case(  # up to a multiple of 8
    "s = Shape(x) n = Neg(s) m = Mod(n, k) p = Concat<axis=0>(zero, m) y = Pad(x, p)",
    x="a, b",
    k=[8],
    zero=[0, 0],
)
case("y = DepthToSpace<blocksize=2>(x)", x="1, 8, a, b")
case("y = SpaceToDepth<blocksize=2>(x)", x="1, 2, 2 * a, 2 * b")

# Selection. Integer inputs are 0 to 2.
each(
    "Gather Gather<axis=1> ai.onnx.ml.ArrayFeatureExtractor", "y = OP(x, i)", x="a, b", i="int64 c"
)
case("y = Gather<axis=1>(x, i)", x="a, b", i=-1)
case("y = GatherElements<axis=1>(x, i)", x="a, b", i="int64 a, c")
case("y = GatherND(x, i)", x="a, b, 2", i="int64 c, 2")
case("y = GatherND<batch_dims=1>(x, i)", x="a, b", i="int64 a, c, 1")
case('y = ScatterElements<reduction="add">(x, i, u)', x="a, b", i="int64 c, b", u="c, b")
case("y = Scatter(x, i, u)", x="a, b", i="int64 c, b", u="c, b", opset=10)
case("y = ScatterND(x, i, u)", x="a, b", i="int64 c, 1", u="c, b")
case("y = Trilu(x)", x="a, b")
case("k = Size(z) y = Trilu<upper=0>(x, k)", x="a, b", z="c")
case("y = OneHot(i, d, v)", i="int64 a, b", d=4, v=f([0, 1]))
case("d = Size(x) y = OneHot<axis=0>(i, d, v)", i="int64 a", x="b", v=f([0, 1]))
case("n = Size(x) y = Range(zero, n, k)", x="a", zero=0, k=1)
case("n = Size(x) m = Size(z) e = Neg(m) y = Range(n, e, k)", x="a", z="b", k=-3)
case("n = Size(x) e = Cast<to=1>(n) y = Range(s, e, k)", x="a", s=f(0.5), k=f(0.75), plans=4)
case("y = NonZero(m)", m="bool a, b")
case("y = Compress<axis=0>(x, m)", x="a, b", m="bool a", plans=4)

# Shape arithmetic, as exporters write it.
case(
    "s = Shape(x) n = Gather(s, zero) u = Unsqueeze(n, axes) t = Concat<axis=0>(u, rest) "
    "y = Reshape(x, t)",
    x="a, b, 4",
    zero=0,
    axes=[0],
    rest=[-1, 2],
)
case(
    "s = Shape(x) n = Cast<to=6>(s) h = Slice(n, zero, two) p = ReduceProd(h) "
    "t = Concat<axis=0>(p, four) w = Cast<to=7>(t) y = Reshape(x, w)",
    x="a, b, 4",
    zero=[0],
    two=[2],
    four=np.int32([4]),
)
case(
    "s = Shape(z) t = Concat<axis=0>(s, keep) n = Shape(t) "
    "ones = ConstantOfShape<value=int64[1]{1}>(n) m = Mul(ones, keep) e = Equal(t, m) "
    "w = Where(e, ones, t) y = Expand(x, w)",
    x="1, b",
    z="a",
    keep=[-1],
)
case(
    "s = Shape(x) h = Div(s, two) m = Max(h, two, zero) e = Min(m, s) t = Slice(x, zero, e) "
    "y = Neg(t)",
    x="a",
    two=[2],
    zero=[0],
)
case(
    "s = Shape(x) t = Cast<to=1>(s) u = Mul(t, k) v = Floor(u) n = Cast<to=7>(v) "
    "y = Resize(x, , , n)",
    x="a, b",
    k=f([1.5, 2]),
    plans=4,
)

# Control flow and recurrent layers.
case(
    "y = If(m) <then_branch = g () => (t) { t = Neg(x) }, "
    "else_branch = h () => (u) { u = Abs(x) }>",
    m="bool 1",
    x="a, b",
)
case(
    "n = Size(z) y, y1 = Loop(n, , x) <body = g (i, go, s) => (on, t, u) "
    "{ on = Identity(go) t = Sin(s) u = Neg(s) }>",
    x="a",
    z="b",
)
case(
    "y, y1 = Scan(s, x) <num_scan_inputs = 1, body = g (p, r) => (t, u) "
    "{ t = Add(p, r) u = Neg(t) }>",
    s="b",
    x="a, b",
)
for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    for count, how, lengths in ((1, "layout=1", ""), (2, 'direction="bidirectional"', ", n")):
        case(
            f"y, y1 = {name}<hidden_size=4, {how}>(x, w, r, bias{lengths})",
            x="a, b, 3",
            w=weights(count, 4 * gates, 3),
            r=weights(count, 4 * gates, 4),
            bias=weights(count, 8 * gates),
            n="int32 b",
        )

# ai.onnx.ml.
LINEAR = "coefficients=[1.0,2.0,-3.0,0.5], intercepts=[0.5,1.0]"
VECTORS = (
    'kernel_type="RBF", kernel_params=[0.5,0.0,3.0], support_vectors=[1.0,2.0,-3.0,0.5], '
    "coefficients=[1.0,-1.0], rho=[0.25]"
)
PAIR = "vectors_per_class=[1,1], prob_a=[-2.0], prob_b=[0.1]"
STUMP = (
    "nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[1,0,0], "
    'nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[0.0,0.0,0.0], '
    "nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], "
    "X_treeids=[0,0], X_nodeids=[1,2], X_ids=[0,1], X_weights=[0.25,0.75]"
)
for outputs, node in (
    ("y", "Normalizer"),
    ("y", "Binarizer<threshold=0.5>"),
    ("y", "Imputer<imputed_value_floats=[1.0,2.0]>"),
    ("y", "FeatureVectorizer<inputdimensions=[3]>"),
    ("y", "LabelEncoder<keys_floats=[0.0,1.0], values_int64s=[4,7]>"),
    ("y", "OneHotEncoder<cats_int64s=[0,1]>"),
    ("y", f"SVMRegressor<{VECTORS}, n_supports=2>"),
    ("y, y1", f"SVMClassifier<{VECTORS}, {PAIR}, classlabels_ints=[4,7]>"),
    ("y", "Scaler<offset=[1.0,2.0], scale=[3.0,4.0]>"),
    ("y", "ZipMap<classlabels_int64s=[4,7]>"),
    ("y", f"LinearRegressor<{LINEAR}, targets=2>"),
    ("y, y1", f'LinearClassifier<{LINEAR}, classlabels_strings=["no","yes"]>'),
    ("y", f"TreeEnsembleRegressor<{STUMP.replace('X', 'target')}, n_targets=2>"),
    ("y, y1", f"TreeEnsembleClassifier<{STUMP.replace('X', 'class')}, classlabels_int64s=[4,7]>"),
):
    case(f"{outputs} = ai.onnx.ml.{node}(x)", x="a, 2")
case('y = ai.onnx.ml.CategoryMapper<cats_int64s=[1], cats_strings=["one"]>(x)', x="int64 a, b")
case(
    "h = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,2]>(x) "
    "k = ai.onnx.ml.OneHotEncoder<cats_int64s=[1,2,900]>(z) y = Concat<axis=-1>(h, k)",
    x="int64 a, b",
    z="int64 a, b",
)
case(
    "t, y = Scan<num_scan_inputs=1, body=b (m, p) => (n, d) "
    "{ n = Identity(m) g = Sub(m, p) d = ReduceSumSquare<axes=[1], keepdims=0>(g) }>(x, z)",
    opset=17,
    x="a, 3",
    z="b, 3",
)
ENSEMBLE = (
    "tree_roots=[0], nodes_modes=uint8[1]{0}, nodes_featureids=[1], nodes_splits=double[1]{0.0}, "
    "nodes_truenodeids=[0], nodes_trueleafs=[1], nodes_falsenodeids=[1], nodes_falseleafs=[1], "
    "leaf_targetids=[0,0], leaf_weights=double[2]{0.25,0.75}, n_targets=1"
)
case(f"y = ai.onnx.ml.TreeEnsemble<{ENSEMBLE}>(x)", x="a, 2")

# Through onnx.reference.
case("y = Unique(x)", x="a, b", plans=None)

# Quantised.
BYTE_TERMS = {"s": f(0.1), "z": np.uint8(3)}
case("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", x="a, b", **BYTE_TERMS)
case(
    "q, y1, t = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, t) "
    "y2 = QLinearMatMul(q, s, z, w, s, z, s, z)",
    x="a, b, 9",
    w=RANDOM.integers(0, 256, (9, 20), np.uint8),
    **BYTE_TERMS,
)
case(
    "y = ConvInteger<pads=[1, 1]>(x, w, z) y1 = QLinearConv<strides=[2]>(x, s, z, w, s, z, s, z)",
    x="uint8 a, 4, b + 3",
    w=RANDOM.integers(0, 256, (8, 4, 3), np.uint8),
    **BYTE_TERMS,
)
case(
    "t = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(x) "
    "y = AveragePool<kernel_shape=[2], ceil_mode=1, strides=[2]>(t)",
    x="a, 9, b + 3",
)
