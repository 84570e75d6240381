"""scikit-learn's estimators and gradient boosters, fitted to made-up tables and exported."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    cluster,
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

FEATURES = 20


class Exported(NamedTuple):
    estimator: Any
    model: bytes
    rows: Any  # that it wasn't fitted to

    def feeds(self, count=None):
        rows = self.rows[:count]
        if not isinstance(rows, pd.DataFrame):
            return {"X": rows}
        return {name: rows[[name]].to_numpy(copy=True) for name in rows}


def with_gaps(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.float32("nan"), rows)


def as_integers(rows):
    return np.clip(rows.round(), -2, 2).astype(np.int64)


def with_categories(rows, count=40):
    """The first three columns become the codes of categories."""
    codes = np.clip((rows[:, :3] / 8 + 0.5) * count, 0, count - 1).round() * 7 % count
    return np.hstack([codes, rows[:, 3:]])


def as_frame(rows):
    numbers = {f"n{i}": column for i, column in enumerate(with_gaps(rows[:, :4]).T)}
    words = np.array(["", "ẞ", "low", "high", "a, b"], object)[as_integers(rows[:, 4:7])]
    return pd.DataFrame(numbers).join(pd.DataFrame(words, columns=[*"abc"], dtype=object))


def as_sentences(rows):
    """A word for each feature, by its value."""
    words = [[f"w{i}x{int(8 * x) % 60}" for i, x in enumerate(row)] for row in rows]
    return np.array([" ".join(row).capitalize() + "." for row in words], object)


def table(fitted, unseen, classes=3, form=np.asarray):
    """Rows to fit, their classes or else numbers, and rows to predict."""
    rows, labels = datasets.make_classification(
        fitted + unseen, FEATURES, n_informative=10, n_redundant=0, n_classes=classes or 2,
        random_state=0,
    )  # fmt: skip
    rows = rows.astype(np.float32)
    targets = labels if classes else rows[:, 0] * rows[:, 1] + rows[:, 2]
    rows = form(rows)
    return rows[:fitted], targets[:fitted], rows[fitted:]


def _exported(make, fitted, unseen, options=None, **about):
    rows, targets, unseen_rows = table(fitted, unseen, **about)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator = make().fit(rows, targets)
        is_zipped = is_classifier(estimator) and hasattr(estimator, "predict_proba")
        options = (options or {}) | ({id(estimator): {"zipmap": False}} if is_zipped else {})
        model = to_onnx(
            estimator, rows[:1], options=options, target_opset={"": 21, "ai.onnx.ml": 3}
        )
    return Exported(estimator, model.SerializeToString(), unseen_rows)


def _case(make, **about):
    return partial(_exported, make, **about)


def _then_logistic(*steps):
    return lambda: make_pipeline(*(step() for step in steps), linear_model.LogisticRegression())


def _columns(*text_steps):
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    texts = make_pipeline(*(step() for step in text_steps))
    return compose.make_column_transformer((numbers, [0, 1, 2, 3]), (texts, [*"abc"]))


def _seeded(kind, **options):
    return partial(kind, random_state=0, **options)


_one_hot = partial(preprocessing.OneHotEncoder, handle_unknown="ignore")
_fill = partial(impute.SimpleImputer, missing_values="", strategy="constant", fill_value="none")

# Each takes the numbers of rows to fit and to hold back.
ESTIMATORS = {
    "Imputer, scaler, logistic": _case(
        _then_logistic(impute.SimpleImputer, preprocessing.StandardScaler), form=with_gaps
    ),
    "One-hot integers": _case(_then_logistic(_one_hot), form=as_integers),
    "Ordinal integers": _case(_then_logistic(preprocessing.OrdinalEncoder), form=as_integers),
    "Bins": _case(_then_logistic(partial(preprocessing.KBinsDiscretizer, encode="onehot-dense"))),
    "Columns, one-hot strings": _case(_then_logistic(partial(_columns, _one_hot)), form=as_frame),
    "Columns, imputed strings": _case(
        _then_logistic(partial(_columns, _fill, _one_hot)), form=as_frame
    ),
    "Columns, target encoder": _case(
        _then_logistic(partial(_columns, preprocessing.TargetEncoder)), form=as_frame, classes=2
    ),
    "TF-IDF, logistic": _case(
        _then_logistic(partial(TfidfVectorizer, ngram_range=(1, 2), min_df=3)),
        options={TfidfVectorizer: {"locale": "C"}},
        form=as_sentences,
    ),
    "PCA, logistic": _case(_then_logistic(partial(decomposition.PCA, 8))),
    "SVC": _case(_seeded(svm.SVC, probability=True)),
    "SVR": _case(svm.SVR, classes=0),
    "Neighbours": _case(neighbors.KNeighborsClassifier),
    "Neighbours, CDist": _case(
        neighbors.KNeighborsClassifier, options={neighbors.KNeighborsClassifier: {"optim": "cdist"}}
    ),
    "Neighbours, city block": _case(partial(neighbors.KNeighborsRegressor, p=1), classes=0),
    "Naive Bayes": _case(naive_bayes.GaussianNB),
    "Calibrated": _case(lambda: calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2)),
    "k-means": _case(_seeded(cluster.KMeans)),
    "Gaussian mixture": _case(_seeded(mixture.GaussianMixture, n_components=3)),
    "Decision tree": _case(_seeded(tree.DecisionTreeClassifier)),
    "Random forest": _case(_seeded(ensemble.RandomForestClassifier, n_estimators=30)),
    "Shallow forest, 10 classes": _case(
        _seeded(ensemble.RandomForestClassifier, n_estimators=30, max_depth=5), classes=10
    ),
    "Gradient boosting": _case(_seeded(ensemble.GradientBoostingClassifier, n_estimators=20)),
    "Histogram boosting": _case(
        _seeded(ensemble.HistGradientBoostingClassifier, max_iter=30), classes=2, form=with_gaps
    ),
    "AdaBoost": _case(_seeded(ensemble.AdaBoostRegressor, n_estimators=15), classes=0),
    "Isolation forest": _case(_seeded(ensemble.IsolationForest, n_estimators=20)),
}


def booster(estimator, rows, targets, unseen, **fitting):
    """Fits and exports one of LightGBM's or XGBoost's estimators."""
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("X", FloatTensorType([None, rows.shape[1]]))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(rows, targets, **fitting)
        if type(estimator).__module__.startswith("lightgbm"):
            model = onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=False)
        else:
            model = onnxmltools.convert_xgboost(estimator, initial_types=types)
    return Exported(estimator, model.SerializeToString(), unseen)
