"""skl2onnx's default exports."""

import pickle
import warnings

import numpy as np
import pytest
from onnx import helper
from skl2onnx import to_onnx
from sklearn import (
    datasets,
    ensemble,
    impute,
    linear_model,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests import assets
from tests.support import assert_same, assert_same_outputs, onnx_graph

ROWS, CLASSES = datasets.load_iris(return_X_y=True)
ROWS = ROWS.astype(np.float32)
LABELS = {
    "counting": CLASSES,
    "two numbers": np.where(CLASSES == 1, 7, -2),
    "strings": np.array(["setosa", "ẞ", "a, b"])[CLASSES],
    "two strings": np.where(CLASSES == 2, "yes", "no"),
}
CLASSIFIERS = {
    "logistic": lambda: make_pipeline(
        preprocessing.StandardScaler(),
        preprocessing.Normalizer(),
        linear_model.LogisticRegression(),
    ),
    "margin": svm.LinearSVC,
    "vectors": svm.SVC,
    "polynomial": lambda: make_pipeline(
        preprocessing.StandardScaler(), svm.SVC(kernel="poly", degree=2, coef0=1)
    ),
    "tree": lambda: tree.DecisionTreeClassifier(max_depth=3, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(11, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=9, random_state=0),
    "network": lambda: neural_network.MLPClassifier(8, max_iter=30, random_state=0),
}


def exported(estimator, targets, rows=ROWS):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return to_onnx(estimator.fit(rows, targets), rows[:1]).SerializeToString()


def check(model, rows=ROWS):
    ours, peer = InferenceSession(model, fallback=False), assets.onnxruntime_session(model)
    for batch in (rows, rows[:1]):
        assert_same_outputs(ours.run(None, {"X": batch}), peer.run(None, {"X": batch}), 1e-5)
    assert not {"python", "segment"} & {t.engine for t in ours._executor.explain(rows).tasks}
    for side in ("get_inputs", "get_outputs"):
        theirs = [(arg.name, arg.type, arg.shape) for arg in getattr(peer, side)()]
        assert getattr(ours, side)() == theirs
    return ours


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_classifiers(kind, labels):
    session = check(exported(classifier := CLASSIFIERS[kind](), LABELS[labels]))
    found = pickle.loads(pickle.dumps(session)).run(None, {"X": ROWS})[0]
    assert found.tolist() == classifier.predict(ROWS).tolist()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_a_support_vector_machine_gives_probabilities(kernel, classes):
    rows = preprocessing.scale(ROWS.astype(float)).astype(np.float32)
    classifier = svm.SVC(kernel=kernel, probability=True, random_state=0)
    model = exported(classifier, np.arange(len(rows)) * classes // len(rows), rows)
    found = InferenceSession(model, fallback=False).run(None, {"X": rows})[1]
    table = [[*row.values()] for row in found] if isinstance(found, list) else found
    np.testing.assert_allclose(table, classifier.predict_proba(rows), atol=1e-5)


def test_outliers():
    check(exported(svm.OneClassSVM(), None, ROWS[::2]), ROWS[1::2] + 0.01)


def test_a_radial_kernel_far_from_the_origin():
    rows = ROWS + 3000
    check(exported(svm.SVR(), ROWS[::-1, 0], rows), rows)


@pytest.mark.parametrize(
    "step",
    [
        impute.SimpleImputer(),
        impute.SimpleImputer(strategy="median"),
        preprocessing.Binarizer(threshold=2.5),
        preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        preprocessing.OrdinalEncoder(),
    ],
    ids=repr,
)
def test_steps(step):
    rows = ROWS.round()
    if isinstance(step, impute.SimpleImputer):
        rows[rows == 3] = np.nan
    if "Encoder" in repr(step):
        rows = rows.astype(np.int64)
    check(exported(step, None, rows), rows)


@pytest.mark.parametrize(
    ("regressor", "columns"),
    [
        (linear_model.Ridge(), slice(2)),
        (ensemble.ExtraTreesRegressor(5, random_state=0), slice(2)),
        (ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0), 0),
    ],
)
def test_regressors(regressor, columns):
    session = InferenceSession(exported(regressor, ROWS[::-1, columns]), fallback=False)
    found = session.run(None, {"X": ROWS})[0]
    assert_same(found.ravel(), regressor.predict(ROWS).astype("f").ravel(), 1e-5)


def stump(**changes):
    attrs = {
        "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [1.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "n_targets": 1,
        "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0],
        "target_weights": [1.0, 0.0],
    }  # fmt: skip
    node = helper.make_node(
        "TreeEnsembleRegressor", ["X"], ["y"], domain="ai.onnx.ml", **attrs | changes
    )
    opsets = [helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("", 21)]
    model = helper.make_model(
        onnx_graph([node], "X:FLOAT:2", "y"), opset_imports=opsets, ir_version=10
    )
    return model.SerializeToString()


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
@pytest.mark.parametrize("tracks_true", [0, 1])
@pytest.mark.parametrize("threshold", [1.0, np.inf, np.nan])
def test_each_test_of_a_fork(mode, tracks_true, threshold):
    model = stump(
        nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"],
        nodes_values=[threshold, 0.0, 0.0],
        nodes_missing_value_tracks_true=[tracks_true, 0, 0],
    )
    feeds = {"X": np.float32([[np.nan, x] for x in (0, 1, 2, np.inf, np.nan)])}
    assert_same(
        InferenceSession(model).run(None, feeds), assets.onnxruntime_session(model).run(None, feeds)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "doesn't have"),
        ({"nodes_nodeids": [0, 1, 1]}, "id of its own"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature's number"),
        ({"nodes_featureids": [2, 0, 0]}, "at least 3 features"),
        ({"nodes_values": [1.0]}, "differ in length"),
        ({"nodes_modes": ["FORK"] * 3}, "modes"),
        ({"target_ids": [0, 1]}, "one of 1 targets"),
        ({"n_targets": 1.5}, "integer"),
        ({"base_values": [1.0] * 3}, "3 base values"),
        ({"n_targets": 1 << 50}, "above the limit"),
    ],
)
def test_bad_trees_are_refused(changes, message):
    with pytest.raises(ge.GraphError, match=message):
        ge.load_onnx(stump(**changes))(np.zeros((1, 2), np.float32))
