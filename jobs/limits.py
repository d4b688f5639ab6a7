"""The largest inputs that are taken. Anything beyond is refused before work starts."""

MAX_BANDS = 2048
MAX_MEMBERS = 100
MAX_TILE = 8192
MAX_LEVELS = 256
MAX_SCORED = 32
