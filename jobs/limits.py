"""The largest inputs that are accepted. Anything larger is refused before work starts."""

from .errors import Refusal

MAX_BANDS = 2048
MAX_MEMBERS = 100

MAX_CLASSES = 200
"""The most classes of one model, and the most categories in one of its bands."""

MAX_SAMPLE = 20_000
"""The most points that one sample can be drawn with."""

MAX_CODE = 65_534
"""The highest code of a class."""

MAX_SIDE = 2_000_000
"""The largest width or height of a raster, in pixels."""

MAX_PIXELS = 200_000_000_000
"""The largest number of pixels in one band of a raster."""

MAX_TILE = 8192
"""The longest side of a tile, in pixels."""

MAX_LEVELS = 256
"""The most quantile levels in one job. For a map, the thresholds count towards it too."""

MAX_SCORED = 32
"""The most thresholds that one job can score."""

MAX_ENLARGEMENT = 50
"""A scene is not resampled if its pixels are more than this many times as wide as a model's."""

MAX_REDUCTION = 2000
"""A scene is not resampled if a model's pixels are more than this many times as wide as its own."""


def check_overlap(overlap: int, tile: int) -> None:
    """Refuse an overlap that is not smaller than the tile."""
    if overlap >= tile:
        raise Refusal(
            f"OVERLAP ({overlap}) must be smaller than the tile size ({tile}); "
            f"try an overlap of {tile // 8}."
        )
