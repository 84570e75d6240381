from typing import final

from ge_core.core._signature import Signature

@final
class Arguments(Signature): ...
