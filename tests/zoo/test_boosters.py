"""LightGBM's and XGBoost's exports, against those libraries and onnxruntime."""

from functools import partial

import numpy as np
import pytest

from ge_core.onnx import InferenceSession
from tests import assets, tabular
from tests.support import assert_same_outputs

lightgbm, xgboost, _ = map(pytest.importorskip, ["lightgbm", "xgboost", "onnxmltools"])

FORMS = {
    "numbers": np.asarray,
    "gaps": tabular.with_gaps,
    "categories": tabular.with_categories,
    "many categories": partial(tabular.with_categories, count=150),
    "categories and gaps": lambda rows: tabular.with_gaps(tabular.with_categories(rows)),
}


def check(exported):
    ours = InferenceSession(exported.model, fallback=False)
    peer = assets.onnxruntime_session(exported.model)
    for feeds in (exported.feeds(1), exported.feeds(20), exported.feeds()):
        assert_same_outputs(found := ours.run(None, feeds), peer.run(None, feeds), 1e-5)
    predict = getattr(exported.estimator, "predict_proba", exported.estimator.predict)
    np.testing.assert_allclose(found[-1].squeeze(), predict(exported.rows), 1e-5, 1e-5)


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("leaves", [15, 400])
def test_lightgbm(form, classes, leaves):
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    small_groups = {"min_child_samples": 2, "min_data_per_group": 2, "cat_smooth": 1}
    estimator = kind(n_estimators=8, num_leaves=leaves, verbose=-1, n_jobs=1, **small_groups)
    data = tabular.table(2000, 300, classes, FORMS[form])
    check(tabular.booster(estimator, *data, categorical_feature=[0, 1, 2] * ("categ" in form)))


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("form", FORMS)
def test_xgboost(form, classes):
    kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    types = ["c" if i < 3 and "categ" in form else "q" for i in range(tabular.FEATURES)]
    depth = 2 if "categ" in form else 6  # the converter copies a subtree for each category
    estimator = kind(
        n_estimators=8, max_depth=depth, n_jobs=1, enable_categorical=True, feature_types=types
    )
    check(tabular.booster(estimator, *tabular.table(2000, 300, classes, FORMS[form])))
