"""Common estimators, against scikit-learn and onnxruntime."""

import pickle

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.feature_extraction import DictVectorizer
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import ge_core as ge
from ge_core.onnx import InferenceSession
from tests import assets, tabular
from tests.support import assert_same, assert_same_outputs, sample


@pytest.mark.parametrize("name", tabular.ESTIMATORS)
def test_estimators(name):
    exported = tabular.ESTIMATORS[name](200, 75)
    ours = pickle.loads(pickle.dumps(InferenceSession(exported.model, fallback=False)))
    peer, feeds = assets.onnxruntime_session(exported.model), exported.feeds()
    for batch in (exported.feeds(1), feeds):
        assert_same_outputs(found := ours.run(None, batch), peer.run(None, batch))
    engines = {task.engine for task in ours._executor.explain(**feeds).tasks}
    assert "control" not in engines and ("python" in engines) == ("TF-IDF" in name)  # to tokenise
    if hasattr(exported.estimator, "predict_proba"):
        expected = exported.estimator.predict_proba(exported.rows)
    else:
        expected = exported.estimator.predict(exported.rows)
    np.testing.assert_allclose(found[expected.ndim - 1].squeeze(), expected, 1e-4, 1e-4)


def test_hundreds_of_live_columns_of_open_length():
    rows = sample((9, 20), np.float32)
    features = PolynomialFeatures(2).fit(rows)
    model = to_onnx(features, rows[:1])
    exe = ge.load_onnx(model, fallback=False)
    for count in (5, 7, 9):
        assert_same(exe(rows[:count]), features.transform(rows[:count]))


@pytest.fixture(scope="module")
def columns():
    return tabular.ESTIMATORS["Columns, imputed strings"](200, 6)


class Word(str):
    pass


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda x: x.astype(str),
        lambda x: np.hstack([x, x])[:, :1],
        np.vectorize(Word, [object]),
    ],
)
def test_strings_come_in_any_form(columns, form):
    session, feeds = InferenceSession(columns.model), columns.feeds()
    feeds["a"][0] = "unheard of"
    expected = assets.onnxruntime_session(columns.model).run(None, feeds)
    assert_same_outputs(session.run(None, feeds | {"a": form(feeds["a"])}), expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.full((6, 1), b"low", object), "bytes items"),
        (np.ones((6, 1)), "float items"),
        (np.full(6, "low", object), "shape"),
        (np.full((6, 2), "low", object), "shape"),
    ],
)
def test_bad_strings_are_refused(columns, value, message):
    with pytest.raises(ge.InputError, match=f"input 'b' must be .*{message}"):
        InferenceSession(columns.model).run(None, columns.feeds() | {"b": value})


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_a_gap_among_strings_is_a_category(gap):
    rows = np.array([["a", "b"], [np.nan, "b"], ["c", None]], object)
    encoder = OneHotEncoder(handle_unknown="ignore").fit(rows)
    model = to_onnx(encoder, initial_types=[("x", StringTensorType([None, 2]))]).SerializeToString()
    x = np.array([[gap, "b"], ["c", gap], ["a", "b"]], object)
    expected = assets.onnxruntime_session(model).run(None, {"x": x})
    for given in (x, np.asfortranarray(x), x.tolist()):
        assert_same_outputs(InferenceSession(model).run(None, {"x": given}), expected)
    assert x[0, 0] is gap


def test_columns_of_unequal_lengths_are_refused(columns):
    with pytest.raises(ge.Error):
        InferenceSession(columns.model).run(None, columns.feeds() | {"b": [["low"]]})


def test_dicts_become_rows():
    records = [{"a": 1.0, "ẞ": 2.5}, {"c": -1.0}, {"a": 4.0, "unheard of": 9.0}]
    step = DictVectorizer(dtype=np.float32, sparse=False).fit(records[:2])
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    session = InferenceSession(to_onnx(step, initial_types=[("X", kind)]), fallback=False)
    assert_same(session.run(None, {"X": records[0]})[0], step.transform(records[:1]))
    assert_same(session.run(None, {"X": records})[0], step.transform(records))
