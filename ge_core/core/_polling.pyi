from enum import IntEnum

class Polling(IntEnum):
    NEVER = 0
    UNTIL_QUICK = 1
    ALWAYS = 2
