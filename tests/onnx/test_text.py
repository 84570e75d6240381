"""The operators on strings, against onnxruntime and scikit-learn."""

import itertools

import numpy as np
import pytest

from tests.onnx.nodes import Constant, agrees, natively, refuses, result_of
from tests.support import assert_same, sample

each = pytest.mark.parametrize
TEXTS = np.array(["The cat sat, on the mat", "", "É  é the", "a dog; a big_dog 42"], object)
POOL = {"ngram_counts": [0, 2, 8], "ngram_indexes": [1, 0, 2, 6, 4, 3]}
GRAMS = [0, 1, 0, 1, 1, 1, 2, 0, 0, 1, 2]


@each("mode", ["TF", "IDF", "TFIDF"])
@each("weights", [None, [0.5, 1.5, 2.0, 3.0, 4.0, 5.0]])
def test_tf_idf_vectorizer(mode, weights):
    tokens = sample((3, 12), np.uint8).astype(np.int64) % 3
    for (least, most), skip in itertools.product([(1, 1), (1, 3), (2, 2)], [0, 2]):
        attrs = {"min_gram_length": least, "max_gram_length": most, "max_skip_count": skip}
        attrs |= {"mode": mode, "weights": weights, **POOL}
        for x in tokens, tokens[0], tokens[:, :0]:
            agrees("TfIdfVectorizer", x, pool_int64s=GRAMS, **attrs)
        words = tokens.astype(str).astype(object)
        agrees("TfIdfVectorizer", words, pool_strings=[*map(str, GRAMS)], **attrs)


@each("action", ["NONE", "LOWER", "UPPER"])
@each("is_sensitive", [0, 1])
@each("stopwords", [None, ["the", "É"]])
def test_string_normalizer(action, is_sensitive, stopwords):
    attrs = {"case_change_action": action, "is_case_sensitive": is_sensitive, "locale": "C.UTF-8"}
    for words in ["The", "the cat", "É", "é", ""], ["the"]:
        agrees("StringNormalizer", np.array(words, object), stopwords=stopwords, **attrs)


@each(
    "rule",
    [
        *({"tokenexp": x} for x in (r"\w+", ".", r"[[:alpha:]_]+", r"\b(\w)+\b", r"[^\s,]+")),
        *({"separators": x} for x in ([""], [" "], [" ", "[,;]"], [r"(\W)+"])),
    ],
)
@each("mark", [0, 1])
def test_tokenizer(rule, mark):
    attrs = {"mark": mark, "pad_value": "#", **rule}
    for x in TEXTS, TEXTS.reshape(2, 2), TEXTS[1:2]:
        agrees("com.microsoft.Tokenizer", x, mincharnum=1, **attrs)
    if rule not in ({"tokenexp": "."}, {"separators": [""]}):
        agrees("com.microsoft.Tokenizer", TEXTS, mincharnum=3, **attrs)


def test_changes_of_shape():
    x = TEXTS.reshape(2, 1, 2)
    agrees("Reshape", x, [0, -1])
    agrees("Flatten", x, axis=-1)
    agrees("Squeeze", x)
    agrees("Squeeze", x[None], axes=[2, 0], opset=11)
    agrees("Unsqueeze", x, axes=[2, 0], opset=11)
    agrees("Unsqueeze", x, [-1])


@each("options", [{}, {"ngram_range": (1, 2), "sublinear_tf": False}, {"binary": True}])
def test_scikit_learns_vectoriser(options):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = np.array(["The cat sat on the mat", "One dog; two dogs", "", "the dog sat"], object)
    vectoriser = TfidfVectorizer(**options).fit(texts)
    model = to_onnx(vectoriser, initial_types=[("x", StringTensorType([None, 1]))])
    expected = vectoriser.transform(texts).toarray().astype("f")
    assert_same(natively(model, {"x": texts[:, None]}), [expected], 1e-6)


def test_constant_strings_are_text_too():
    words = Constant(["a", "b"], object)
    assert result_of("StringNormalizer", words, case_change_action="UPPER").tolist() == ["A", "B"]


def test_bad_nodes_are_refused():
    lengths = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 2}
    refuses("whole 3-grams", "TfIdfVectorizer", [1], pool_int64s=GRAMS[:-1], **POOL, **lengths)
    refuses("takes strings", "TfIdfVectorizer", [1], pool_strings=["a"], **lengths)
    refuses("rank 1 or 2", "TfIdfVectorizer", [[[1]]], pool_int64s=GRAMS, **POOL, **lengths)
    refuses("one row", "StringNormalizer", TEXTS.reshape(2, 2))
    refuses("either tokenexp or", "com.microsoft.Tokenizer", TEXTS)
    refuses("pattern .* not supported", "com.microsoft.Tokenizer", TEXTS, tokenexp=r"\pL+")
    refuses("cannot reshape", "Reshape", TEXTS, [3])
