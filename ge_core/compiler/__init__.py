"""From a graph and the shapes of its inputs to a plan."""

from ge_core import engines as engines  # whole, before any of its modules: see ge_core.__getattr__
