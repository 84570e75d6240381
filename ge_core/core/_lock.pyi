from typing import final

@final
class TurnLock: ...
