"""Single operators of ai.onnx.ml, against onnxruntime."""

import pickle

import numpy as np
import pytest
from onnx import numpy_helper

import ge_core as ge
from ge_core.onnx import InferenceSession
from ge_core.onnx.ml.vocabulary import vocabularies
from tests.onnx.models import ml_node, onnxruntimes, parsed
from tests.support import assert_same, assert_same_outputs

FLOATS = np.float32([[1, np.nan, 2.5], [-0.0, 7, np.inf]])
NUMBERS = np.int64([[1, 5, 2], [0, -1, 2**40]])
TEXTS = np.array([["a", "ẞ", ""], ["other", "a", "b"]], object)
ROWS = np.random.default_rng(0).integers(0, 6, (40, 3)).astype(np.float32)


def run(model, feeds):
    return pickle.loads(pickle.dumps(InferenceSession(model, fallback=False))).run(None, feeds)


def check(model, feeds):
    assert_same_outputs(run(model, feeds), onnxruntimes(model, feeds), 1e-5)


@pytest.mark.parametrize(
    ("kind", "x", "attrs"),
    [
        ("Imputer", FLOATS, {"imputed_value_floats": [4.0], "replaced_value_float": np.nan}),
        ("Imputer", FLOATS, {"imputed_value_floats": [4.0, 5.0, 6.0]}),
        ("Imputer", NUMBERS, {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": -1}),
        ("Binarizer", ROWS, {"threshold": 2.0}),
        ("OneHotEncoder", NUMBERS, {"cats_int64s": [5, 1, 2**40]}),
        ("OneHotEncoder", ROWS + 0.5, {"cats_int64s": [5, 1, 0]}),
        ("OneHotEncoder", ROWS, {"cats_int64s": [5, 4, 3, 2, 1, 0], "zeros": 0}),
        ("OneHotEncoder", TEXTS, {"cats_strings": ["ẞ", "a", ""]}),
        ("CategoryMapper", TEXTS, {"cats_strings": ["b", "ẞ"], "cats_int64s": [3, 5]}),
        ("CategoryMapper", NUMBERS, {"cats_strings": ["b", "ẞ"], "cats_int64s": [2, 5]}),
        ("LabelEncoder", NUMBERS, {"keys_int64s": [2**40, 0], "values_floats": [0.5, 2.0]}),
        ("LabelEncoder", NUMBERS, {"keys_int64s": [2, -1, 5], "values_floats": [0.5, 2.0, 3.0]}),
        ("LabelEncoder", NUMBERS, {"keys_int64s": [2**63 - 1], "values_int64s": [4]}),
        ("LabelEncoder", NUMBERS, {"keys_int64s": [5], "values_strings": ["ẞ"]}),
        ("LabelEncoder", NUMBERS, {"keys_int64s": [0, 1, 2], "values_int64s": [0, 1, 2]}),
        ("LabelEncoder", FLOATS, {"keys_floats": [np.nan, 0, 7], "values_int64s": [1, 2, 3]}),
        ("LabelEncoder", FLOATS, {"keys_floats": [np.nan], "values_int64s": [1]}),
        ("LabelEncoder", TEXTS, {"keys_strings": ["a", ""], "values_strings": ["x", "y"]}),
        ("LabelEncoder", TEXTS, {"keys_strings": ["a"], "values_int64s": [1], "default_int64": 9}),
    ],
)
def test_steps(kind, x, attrs):
    check(*ml_node(kind, [x], **attrs))


@pytest.mark.parametrize("x", [TEXTS, NUMBERS])
def test_the_first_label_encoder(x):
    check(*ml_node("LabelEncoder", [x], 1, classes_strings=["b", "a", "ẞ"], default_string="?"))


def test_an_unknown_category_can_be_an_error():
    with pytest.raises((ge.KernelError, IndexError), match="unknown category"):
        run(*ml_node("OneHotEncoder", [NUMBERS], cats_int64s=[1, 2], zeros=0))


def test_features_are_cut_or_padded():
    check(*ml_node("FeatureVectorizer", [ROWS, ROWS + 1, ROWS + 2], inputdimensions=[2, 3, 5]))


@pytest.mark.parametrize("transform", ["NONE", "PROBIT"])
def test_a_regressor_is_transformed(transform):
    weights = {"coefficients": [0.05, 0.02, 0.1], "intercepts": [0.01]}
    check(*ml_node("LinearRegressor", [ROWS], post_transform=transform, **weights))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_a_classifier_is_transformed(transform):
    weights = {"coefficients": [0.5, -0.2, 0.1, 0, 0, 0, 1, 0, 0.01], "intercepts": [1.0, 0, 0.3]}
    attrs = {"classlabels_ints": [4, 5, 6], "post_transform": transform}
    check(*ml_node("LinearClassifier", [ROWS], outputs=2, **attrs, **weights))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_two_classes_can_share_a_score(transform):
    attrs = {"coefficients": [0.1, -0.2, 0.1], "intercepts": [0.05], "post_transform": transform}
    check(*ml_node("LinearClassifier", [ROWS], outputs=2, classlabels_ints=[4, 5], **attrs))


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("target", ["FLOAT", "INT64", "STRING"])
def test_a_map_is_cast(form, target):
    node = f'ai.onnx.ml.CastMap<cast_to="TO_{target}", map_form="{form}", max_map=4>'
    model = parsed(f"g (map(int64, float) x) => (y) {{ y = {node}(x) }}")
    check(model, {"x": {3: 2.5, 0: -1.0, 7: 4.0}})


ENCODER = 'ai.onnx.ml.LabelEncoder<keys_strings=["a", "ẞ", "c"], values_int64s=[1, 2, 3]>'
OTHER = 'ai.onnx.ml.LabelEncoder<keys_strings=["b", ""], values_strings=["c", "d"]>'


@pytest.mark.filterwarnings("ignore:these operators run slowly")
@pytest.mark.parametrize(
    ("nodes", "coded"),
    [
        (f"t = Concat<axis=0>(x, z) y = {ENCODER}(t) w = {OTHER}(x)", 2),
        (f"o = {OTHER}(z) t = Concat<axis=1>(o, x, k) y = {ENCODER}(t) w = Identity(o)", 2),
        (f"t = Where(m, k, x) y = {ENCODER}(t) w = {OTHER}(z)", 2),
        (f"y = {ENCODER}(x) w = Transpose(z)", 1),
        (f"t = Concat<axis=0>(x, z) y = {ENCODER}(t) w = Identity(z)", 0),
        (f"y = {ENCODER}(t) t = Transpose(x) w = Identity(t)", 0),
        (
            f"y = {ENCODER}(z) w = If(yes) <then_branch = a () => (string[2, 3] u) "
            "{ u = Identity(x) }, else_branch = b () => (string[2, 3] v) { v = Identity(k) }>",
            1,
        ),
    ],
)
def test_an_input_becomes_codes_unless_its_text_is_needed(nodes, coded):
    constants = 'string[2, 3] k = {"c", "k", "a", "", "k", "b"}, bool[3] m = {1, 0, 0}'
    inputs = "string[2, 3] x, string[2, 3] z"
    model = parsed(f"g ({inputs}) => (y, w) <{constants}, bool yes = {{1}}> {{ {nodes} }}")
    feeds, session = {"x": TEXTS, "z": TEXTS[::-1].copy()}, InferenceSession(model)
    assert_same_outputs(session.run(None, feeds), onnxruntimes(model, feeds))
    assert len(vocabularies(model.graph, ())) == coded


def ensemble(x=ROWS, **changes):
    """Two trees, where the first has a test for a set, and a fork that two branches share."""
    tensors = {
        "nodes_modes": np.uint8([6, 0, 3, 4]),
        "nodes_splits": x.dtype.type([0, 2, 1, 3]),
        "membership_values": x.dtype.type([1, 4, 5, np.nan]),
        "leaf_weights": x.dtype.type([0.5, -1, 0, 2, -0.25]),
    }
    attrs = {
        "tree_roots": [0, 3], "n_targets": 2, "leaf_targetids": [0, 1, 0, 0, 1],
        "nodes_featureids": [0, 1, 2, 1], "nodes_missing_value_tracks_true": [1, 0, 0, 0],
        "nodes_truenodeids": [1, 0, 1, 3], "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 2, 2, 4], "nodes_falseleafs": [0, 0, 1, 1],
    }  # fmt: skip
    for name, value in (tensors | changes).items():
        attrs[name] = numpy_helper.from_array(value) if name in tensors else value
    return ml_node("TreeEnsemble", [x], 5, **attrs)


def walked(row):
    """The leaves of `ensemble` that a row reaches."""
    first = 0 if (row[0] in (1, 4, 5) or np.isnan(row[0])) and row[1] <= 2 else 2 - int(row[2] > 1)
    return first, 3 if row[1] == 3 else 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("code", "combine"), [*enumerate([lambda x: sum(x) / 2, sum, min, max])])
def test_each_aggregate_of_an_ensemble(code, combine, dtype):
    rows = np.where(ROWS == 0, np.nan, ROWS).astype(dtype)
    weights, targets = [0.5, -1, 0, 2, -0.25], [0, 1, 0, 0, 1]
    expected = [
        [combine([weights[i] for i in walked(row) if targets[i] == t] or [0]) for t in (0, 1)]
        for row in rows
    ]
    assert_same(run(*ensemble(rows, aggregate_function=code))[0], dtype(expected))


def test_an_ensemble_is_transformed_by_the_codes_of_the_spec():
    plain, softmax, logistic = (run(*ensemble(post_transform=code))[0] for code in range(3))
    assert_same(softmax, np.exp(plain) / np.exp(plain).sum(1, keepdims=True), 1e-6)
    assert_same(logistic, 1 / (1 + np.exp(-plain)), 1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [2, 0, 2, 4]}, "cycle"),
        ({"nodes_falsenodeids": [2, 2, 2, 5]}, "doesn't have"),
        ({"tree_roots": [4]}, "doesn't have"),
        ({"membership_values": np.float32([1])}, "ended by NaN"),
        ({"nodes_modes": np.uint8([7, 0, 0, 0])}, "modes"),
        ({"leaf_targetids": [0]}, "must be for a leaf"),
        ({"aggregate_function": 4}, "aggregate_function"),
        ({"post_transform": 5}, "post_transform"),
    ],
)
def test_bad_ensembles_are_refused(changes, message):
    with pytest.raises(ge.GraphError, match=message):
        run(*ensemble(**changes))
