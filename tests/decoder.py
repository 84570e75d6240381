"""A small GPT with a cache of keys and values, in the form that PyTorch's exporter gives one."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LAYERS, HEADS, WIDTH, VOCABULARY, POSITIONS = 4, 4, 128, 1000, 512
HEAD_WIDTH = WIDTH // HEADS
PAST = [f"past_{part}{layer}" for layer in range(LAYERS) for part in ("key", "value")]


class _Writer:
    def __init__(self):
        self.nodes, self.constants = [], []
        self._names, self._rng = map("t{}".format, itertools.count()), np.random.default_rng(0)

    def _name_of(self, item):
        if not isinstance(item, str):
            data = np.asarray(item, np.float32 if isinstance(item, float) else None)
            self.constants.append(numpy_helper.from_array(data, item := next(self._names)))
        return item

    def __getattr__(self, op):
        def add(*inputs, count=1, named=None, **attrs):
            outputs = [named] if named else [*itertools.islice(self._names, count)]
            self.nodes.append(helper.make_node(op, [*map(self._name_of, inputs)], outputs, **attrs))
            return outputs if count > 1 else outputs[0]

        return add

    def weights(self, *shape):
        return (self._rng.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32)

    def linear(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.weights(inputs, outputs)), self.weights(outputs))

    def norm(self, x):
        return self.LayerNormalization(x, 1 + self.weights(WIDTH), self.weights(WIDTH))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def sizes(self, *sizes):
        items = (self.Unsqueeze(n, [0]) if isinstance(n, str) else [n] for n in sizes)
        return self.Concat(*items, axis=0)


def _attention(w, x, layer):
    def heads(part):
        shape = w.sizes(w.size(part, 0), w.size(part, 1), HEADS, HEAD_WIDTH)
        return w.Transpose(w.Reshape(part, shape), perm=[0, 2, 1, 3])

    parts = w.Split(w.linear(x, WIDTH, 3 * WIDTH), [WIDTH] * 3, axis=2, count=3)
    query, key, value = map(heads, parts)
    key = w.Concat(f"past_key{layer}", key, axis=2, named=f"key{layer}")
    value = w.Concat(f"past_value{layer}", value, axis=2, named=f"value{layer}")
    scores = w.Div(w.MatMul(query, w.Transpose(key, perm=[0, 1, 3, 2])), HEAD_WIDTH**0.5)
    new, total = w.size(query, 2), w.size(key, 2)
    causal = np.tri(POSITIONS, dtype=bool)[None, None]
    mask = w.Slice(causal, w.sizes(w.Sub(total, new), 0), w.sizes(total, total), [2, 3])
    mixed = w.MatMul(w.Softmax(w.Where(mask, scores, -1e9)), value)
    mixed = w.Transpose(mixed, perm=[0, 2, 1, 3])
    mixed = w.Reshape(mixed, w.sizes(w.size(mixed, 0), w.size(mixed, 1), WIDTH))
    return w.linear(mixed, WIDTH, WIDTH)


def model():
    w = _Writer()
    seen = w.size(PAST[0], 2)
    positions = w.Unsqueeze(w.Range(seen, w.Add(seen, w.size("tokens", 1)), 1), [0])
    x = w.Gather(w.weights(VOCABULARY, WIDTH) * 30, "tokens")
    x = w.Add(x, w.Gather(w.weights(POSITIONS, WIDTH) * 20, positions))
    for layer in range(LAYERS):
        x = w.Add(x, _attention(w, w.norm(x), layer))
        h = w.linear(w.norm(x), WIDTH, 4 * WIDTH)
        h = w.Mul(w.Mul(h, w.Add(w.Erf(w.Div(h, 2**0.5)), 1.0)), 0.5)
        x = w.Add(x, w.linear(h, 4 * WIDTH, WIDTH))
    w.MatMul(w.norm(x), w.weights(WIDTH, VOCABULARY), named="logits")

    def floats(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [helper.make_tensor_value_info("tokens", TensorProto.INT64, ["batch", "new"])]
    inputs += [floats(name, "batch", HEADS, "seen", HEAD_WIDTH) for name in PAST]
    outputs = [floats("logits", "batch", "new", VOCABULARY)]
    outputs += [floats(name[5:], "batch", HEADS, "total", HEAD_WIDTH) for name in PAST]
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, w.constants)
    imports = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()


def generate(session, tokens, prompt_length):
    """Feeds the prompt, and then each later token. Gives the last logits of every step."""
    past = [np.zeros((len(tokens), HEADS, 0, HEAD_WIDTH), np.float32)] * len(PAST)
    steps = []
    for start, end in itertools.pairwise([0, *range(prompt_length, tokens.shape[1] + 1)]):
        feeds = dict(zip(PAST, past, strict=True), tokens=tokens[:, start:end])
        logits, *past = session.run(None, feeds)
        steps.append(logits[:, -1])
    return np.array(steps)
