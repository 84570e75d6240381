"""np.einsum."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.types import is_static
from ge_core.ops.einsum import EINSUM, equation_sides
from ge_core.tracing import windows
from ge_core.tracing.dispatch import Gives, new_tensor, traces
from ge_core.tracing.functions.operands import cast, emit, graph_of, tensor
from ge_core.tracing.functions.views import array_value, unsure_view


@traces(np.einsum, gives=Gives.AS_IS)
def _einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if type(subscripts) is not str:
        raise GraphError("np.einsum on Values takes its subscripts as one string")
    arrays = [*map(tensor, operands)]
    # Not unit axes, for which optimize= takes another route and gives another type.
    examples = [np.ones((2,) * array.ndim, array.dtype) for array in arrays]
    model = np.einsum(subscripts, *examples, dtype=dtype, optimize=optimize)
    given, wanted = equation_sides(subscripts.replace(" ", ""))
    is_view = len(arrays) == 1 and {*given} <= {*wanted} and not isinstance(model, np.generic)
    if is_view and "." not in given + wanted and dtype is None and is_static(arrays[0].shape):
        whole = array_value(arrays[0])
        return whole._through(windows.relabelled(whole._traced_window(), given, wanted))
    operands = tuple(cast(array, model.dtype) for array in arrays)
    array = emit(EINSUM, operands, equation=f"{given}->{wanted}")
    fresh = new_tensor(graph_of(operands), array, isinstance(model, np.generic), False)
    return unsure_view(arrays[0], fresh) if is_view else fresh
