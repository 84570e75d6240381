"""Models, each with a stream of requests whose sizes vary."""

import numpy as np

from tests import assets, decoder


def _each(feeds):
    return lambda session: [session.run(None, request)[-1] for request in feeds]


def token_feeds(rng, batch, length):
    ids = rng.integers(1000, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def sentences(rng):
    feeds = [token_feeds(rng, rng.integers(1, 9), rng.integers(5, 129)) for _ in range(150)]
    return assets.minilm(), _each(feeds)


def generations(rng):
    texts = [(rng.integers(0, decoder.VOCABULARY, (1, 300)), prompt) for prompt in (12, 7, 20)]
    return decoder.model(), lambda session: [decoder.generate(session, *text) for text in texts]


def speech(rng):
    """With no noise, so that the results can be compared."""
    feeds = [
        {
            "input": rng.integers(1, 130, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),
        }
        for length in rng.integers(20, 121, 12)
    ]
    return assets.piper(), _each(feeds)


def _strips(rng):
    widths = rng.choice(range(48, 640), 100, replace=False)
    return _each([{"x": rng.uniform(-1, 1, (1, 3, 48, n)).astype(np.float32)} for n in widths])


def images(rng):
    return assets.text_direction(), _strips(rng)


def lines(rng):
    return assets.text_recognition(), _strips(rng)


def batches(rng):
    rows, _, model = assets.digits_mlp()
    feeds = [{"X": rows[:count]} for count in rng.integers(1, 513, 20_000)]
    return model, _each(feeds)
