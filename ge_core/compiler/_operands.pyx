"""The passes over every operand of every task, which would take much of the planning in Python.

A task is an engines.base.TaskDef, and an operand a graph.view.View or the Edge of a value that its
chain owns. Both named tuples are read by position.
"""

from ge_core import _sched

cdef enum:
    INPUTS = 1
    OUTPUTS = 2
    WORKSPACE = 4

cdef enum:
    STORAGE, OFFSET, DTYPE, SHAPE, STRIDES


cdef inline tuple operands_of(tuple task):
    return task[INPUTS], task[OUTPUTS], task[WORKSPACE]


def number_operands(tasks, dict chains, dict descs, owned_desc):
    """Gives how many inputs, outputs and workspaces each task has, and the chain and the descriptor
    of each operand. It adds to `chains`, by (storage, offset) or by Edge, and to `descs`, by
    (dtype, shape, strides). `owned_desc` gives the descriptor of an Edge."""
    cdef list counts = [], used_chains = [], used_descs = []
    cdef tuple view, last = (None,) * 5
    desc = None
    for task in tasks:
        for operands in operands_of(<tuple>task):
            counts.append(len(operands))
            for operand in operands:
                if not isinstance(operand, tuple):
                    used_chains.append(chains.setdefault(operand, len(chains)))
                    used_descs.append(0 if operand.dtype.hasobject else owned_desc(operand))
                    continue
                view = <tuple>operand
                used_chains.append(chains.setdefault((view[STORAGE], view[OFFSET]), len(chains)))
                if not (
                    view[DTYPE] is last[DTYPE]
                    and view[SHAPE] is last[SHAPE]
                    and view[STRIDES] is last[STRIDES]
                ):
                    key, last = (view[DTYPE], view[SHAPE], view[STRIDES]), view
                    desc = descs.setdefault(key, len(descs))
                used_descs.append(desc)
    return counts, used_chains, used_descs


def note_steps(tasks_by_step, dict steps_by_storage):
    """Appends each step to the list of every storage in the arena that its tasks touch. A storage
    that is surely empty is left out."""
    cdef list steps
    for step, tasks in tasks_by_step.items():
        for task in tasks:
            for operands in operands_of(<tuple>task):
                for operand in operands:
                    if not isinstance(operand, tuple):
                        continue
                    storage = (<tuple>operand)[STORAGE]
                    steps = steps_by_storage.get(storage)
                    if steps is not None:
                        if steps[len(steps) - 1] != step:
                            steps.append(step)
                    elif storage.data is None and storage.external == _sched.ARENA:
                        if type(storage.nbytes) is not int or storage.nbytes:
                            steps_by_storage[storage] = [step]
