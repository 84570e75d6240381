"""The exceptions of ge_core."""


class Error(Exception):
    """Base of every exception that ge_core defines."""


class GraphError(Error):
    """A graph can't be built or planned, or uses something unsupported."""


class InputError(Error):
    """An argument of a call isn't what the graph declared."""


class KernelError(Error):
    """A kernel failed while running."""


class KernelIndexError(KernelError, IndexError):
    """A kernel met an index out of range, for which NumPy raises IndexError."""


class StateError(Error, RuntimeError):
    """An object was used after it was closed, while it runs, or before it was ready."""
