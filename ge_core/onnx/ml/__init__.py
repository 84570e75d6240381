"""The operators of ai.onnx.ml."""

from ge_core.onnx.ml import encoders, forests, linear, preparing, vector_machines

EXPANSIONS = {
    kind: expansion
    for family in (encoders, forests, linear, preparing, vector_machines)
    for kind, expansion in family.EXPANSIONS.items()
}
