"""The largest inputs that are taken. Anything beyond is refused before work starts."""

from .errors import Refusal

MAX_BANDS = 2048
MAX_SIDE = 2_000_000
MAX_PIXELS = 200_000_000_000
MAX_MEMBERS = 100
MAX_TILE = 8192
MAX_LEVELS = 256
MAX_SCORED = 32
MAX_ENLARGEMENT, MAX_REDUCTION = 50, 2000
"""Of a scene that is resampled to a model's pixel size."""


def check_overlap(overlap: int, tile: int) -> None:
    if overlap >= tile:
        raise Refusal(
            f"OVERLAP ({overlap}) must be smaller than the tile size ({tile}); "
            f"try an overlap of {tile // 8}."
        )
