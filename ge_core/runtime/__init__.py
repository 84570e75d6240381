"""The thin Python layer over the native core."""

from ge_core import engines as engines  # whole, before any of its modules: see ge_core.__getattr__
