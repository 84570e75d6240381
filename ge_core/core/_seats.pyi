from typing import final

@final
class Seat: ...

@final
class Lane: ...
