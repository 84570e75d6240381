"""The operators of ai.onnx.ml, and what else scikit-learn's exports need."""

from ge_core.onnx.ml import encoders, forests, linear, maps, preparing, vector_machines, vocabulary

EXPANSIONS = {
    kind: expansion
    for family in (encoders, forests, linear, maps, preparing, vector_machines)
    for kind, expansion in family.EXPANSIONS.items()
}
TAKING_OBJECTS = frozenset({*vocabulary.ENCODERS, *maps.EXPANSIONS})
