"""Every built-in operator keeps its sizes open, and is right at every size."""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ge_core as ge
from ge_core.onnx.importer import EXPANSIONS
from ge_core.onnx.ml import maps
from ge_core.ops.built_in import BUILT_IN
from tests.onnx.models import parsed
from tests.ops.open_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore:these operators run slowly")


def operators_of(case):
    return re.findall(r"= (?:ai\.onnx\.ml\.)?([A-Z]\w*)", case.nodes)


def inputs_of(case):
    """For each name, the dtype and the expressions of the sizes."""
    found = {}
    for name, operand in case.operands.items():
        if isinstance(operand, str):
            dtype, sizes = re.fullmatch(r"(?:([a-z]{3,}\d*) )?(.*)", operand).groups()
            found[name] = np.dtype(dtype or "float32"), sizes.split(", ")
    return found


def model_of(case):
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", case.nodes)))
    model, inputs = parsed(f"g () => ({outputs}) {{ {case.nodes} }}", case.opset), inputs_of(case)
    for name, (dtype, sizes) in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(dtype)
        shape = [int(size) if size.isdigit() else None for size in sizes]
        model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
    for name in case.operands.keys() - inputs.keys():
        model.graph.initializer.append(
            numpy_helper.from_array(np.asarray(case.operands[name]), name)
        )
    return model


def feeds_of(case, sizes, rng):
    feeds, named = {}, dict(zip("abc", map(int, sizes), strict=True))
    for name, (dtype, expressions) in inputs_of(case).items():
        shape = [eval(expression, {}, named) for expression in expressions]
        data = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 3, shape)
        feeds[name] = data.astype(dtype)
    return feeds


def outcome(exe, feeds):
    """The bits of the results, or the type of the error."""
    try:
        results = exe(**feeds)
    except (ge.GraphError, ge.KernelError) as error:
        return type(error)
    return [*map(bits_of, results if isinstance(results, tuple) else [results])]


def bits_of(x):
    if not isinstance(x, np.ndarray):
        return [*x]
    return x.dtype, x.shape, x.tolist() if x.dtype == object else x.tobytes()


def test_the_cases_cover_every_operator():
    covered = {name for case in CASES for name in operators_of(case)}
    covered |= {*maps.EXPANSIONS}  # which take no tensor
    assert not {*(op.name for op in BUILT_IN), *EXPANSIONS[""], *EXPANSIONS["ai.onnx.ml"]} - covered


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(operators_of(case)))
def test_sizes_stay_open(case, verified):
    model, rng = model_of(case), np.random.default_rng([*case.nodes.encode()])
    exe = ge.load_onnx(model)

    def check(sizes):
        feeds = feeds_of(case, sizes, rng)
        found = outcome(exe, feeds)
        assert found == outcome(ge.load_onnx(model), feeds), sizes
        return found

    # Sizes of like magnitude share a plan, whatever their remainders and their order.
    alike = [rng.permutation(range(41, 57))[:12].reshape(4, 3) for _ in range(4)]
    for position, sizes in enumerate(np.concatenate(alike)):
        found = check(sizes) if position in (1, 2, 3) else outcome(exe, feeds_of(case, sizes, rng))
        assert case.plans is None or isinstance(found, list)
    assert case.plans is None or len(exe._cache.plans()) <= case.plans

    for sizes in [(0, 5, 3), (4, 0, 1), (1, 7, 0), (6, 1, 2), *rng.integers(2, 20, (4, 3))]:
        check(sizes)
