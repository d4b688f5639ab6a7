"""Labels from rasters, such as a lidar survey or a radar composite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from ....jobs.errors import Refusal
from ....models.format.card import Target
from ...io.fingerprints import fingerprint
from ...io.rasters.grid import Grid
from ...io.rasters.reading import BandSource, Content, Raster
from ...io.rasters.resampling import Resampled, aligned
from ...support.arrays import Floats
from ...support.feedback import Feedback
from ...support.names import counted
from ..file_names import stem
from ..pairing import Located, Match, are_located, unclear
from ..quantities import are_known_to_differ, quantity_in_file_name
from ..targets import band_targets, check_units, find_targets, is_named, unmatched
from .rivals import pair_without_rivals
from .samples import Samples, SceneLabels, samples_of
from .settings import LabelSettings

_COARSER_RATIO = 0.75
"""Labels are coarser than the scene if its pixels are less than this share of theirs."""

_MOST_HASHES = 100
_MOST_LOGGED_SCENES = 100


class _QualityFiltered:
    """A label raster in which labels of too low or unknown quality read as NaN."""

    def __init__(
        self, labels: BandSource, qualities: Sequence[BandSource], min_quality: float
    ) -> None:
        self._labels = labels
        self._qualities = qualities
        self._min_quality = np.float32(min_quality)
        self.grid = labels.grid
        self.count = labels.count

    def read(self, window: Window) -> Floats:
        is_good = [quality.read(window)[0] >= self._min_quality for quality in self._qualities]
        return np.where(np.any(is_good, axis=0), self._labels.read(window), np.nan)


class RasterLabels:
    """The `Truth` in label rasters, with one band for each target."""

    def __init__(
        self,
        settings: LabelSettings,
        scenes: Sequence[Located],
        feedback: Feedback,
        are_classes: bool = False,
    ) -> None:
        self._are_classes = are_classes
        self._settings = settings
        labels = [Located.of(path) for path in settings.labels]
        qualities = [Located.of(path) for path in settings.quality]
        self.files = [file for raster in labels + qualities for file in raster.files]
        self.name = self._first_name = labels[0].name
        if len(labels) > 1:
            self.name += f" (with {len(labels) - 1} more)"
        with Raster(labels[0].path) as first:
            self.targets = _targets_in(first)

        self._qualities_of_label = _pair_qualities(labels, qualities)
        self._labels_of_scene = pair_without_rivals(scenes, labels, "LABELS", self._open)
        self.paths_of_scene = [
            [found.raster.path for found in of_scene] for of_scene in self._labels_of_scene
        ]
        """The paths of each scene's label rasters."""
        _log_pairs(scenes, self._labels_of_scene, feedback)
        used = {path for paths in self.paths_of_scene for path in paths}
        for label in labels:
            if qualities and label.path in used and not self._qualities_of_label[label.path]:
                raise Refusal(
                    f"No raster in QUALITY belongs to {label.name}; give one for each label raster."
                )
        if not used and are_located([*scenes, *labels]):
            raise Refusal(f"{self.name} lies outside every scene; check the CRS of both.")
        if not used:
            raise unclear(labels[0], "LABELS", scenes)
        if unused := [label.name for label in labels if label.path not in used]:
            feedback.warning(
                "These labels are not used, because they lie outside every scene, or because "
                f"others suit the scenes' names or dates better: {', '.join(unused)}."
            )

    @contextmanager
    def on(self, scene: int, grid: Grid) -> Iterator[SceneLabels]:
        """Open a scene's label rasters, and yield a function that reads any window of this grid."""
        with ExitStack() as stack:
            ranks: list[list[BandSource]] = []
            best_of_rank = None
            for found in self._labels_of_scene[scene]:
                # Rasters of one rank are averaged, which classes cannot be.
                if best_of_rank is None or best_of_rank.beats(found) or self._are_classes:
                    best_of_rank = found
                    ranks.append([])
                source = stack.enter_context(self._open(found.raster))
                coded = [0] if self._are_classes else []
                ranks[-1].append(aligned(source, grid, found.raster.name, coded=coded))
            yield lambda window: _read_samples(ranks, window)

    def side_on(self, scene: int, grid: Grid) -> float | None:
        """Return the side of a pixel of the scene's first label raster, in this grid's pixels."""
        for found in self._labels_of_scene[scene]:
            with Raster(found.raster.path) as raster:
                source = aligned(raster, grid, raster.name)
                return 1 / source.ratio if isinstance(source, Resampled) else 1
        return None

    @contextmanager
    def _open(self, label: Located) -> Iterator[BandSource]:
        """Open a label raster, with its bands in the targets' order and without its poor labels."""
        with ExitStack() as stack:
            raster = stack.enter_context(Raster(label.path))
            self._match_targets(raster)
            qualities = [
                aligned(stack.enter_context(_open_quality(quality)), raster.grid, quality.name)
                for quality in self._qualities_of_label.get(label.path, ())
            ]
            if qualities:
                yield _QualityFiltered(raster, qualities, self._settings.min_quality)
            else:
                yield raster

    def _match_targets(self, raster: Raster) -> None:
        """Put a label raster's bands in the order of the targets, or refuse it if they differ.

        The first label raster sets the targets. A single band may have any name, such as a date,
        except that of another quantity.
        """
        if raster.count != len(self.targets):
            raise Refusal(
                f"{raster.name} has {counted(raster.count, 'band')} and {self._first_name} has "
                f"{len(self.targets)}; give label rasters with one band for each target."
            )
        offered = _targets_in(raster)
        if raster.count > 1:
            positions = find_targets(self.targets, offered)
            if positions is None:
                raise unmatched(raster.name, offered, self._first_name, self.targets)
            raster.select([raster.bands[position] for position in positions])
            offered = [offered[position] for position in positions]
        elif are_known_to_differ(offered[0].name, self.targets[0].name):
            raise Refusal(
                f"{raster.name} holds {offered[0].name} and {self._first_name} holds "
                f"{self.targets[0].name}. To use both as target variables, join them into one "
                "label raster with the algorithm Stack bands."
            )
        check_units(raster.name, offered, self._first_name, self.targets)

    def hashes(self) -> list[str]:
        """Return the fingerprints of the label rasters that are used, or of the first hundred."""
        hashes = []
        for path in sorted({path for own in self.paths_of_scene for path in own})[:_MOST_HASHES]:
            with Raster(path) as raster:
                hashes.append(fingerprint(raster))
        return hashes

    def summarise(self, feedback: Feedback) -> None:
        """Log nothing. The label rasters were listed when they were paired with the scenes."""


def _targets_in(raster: Raster) -> list[Target]:
    """Return the target in each band. A single band without a name may take that of its file."""
    targets = band_targets(raster)
    if len(targets) == 1 and not is_named(targets[0]):
        return [
            Target(quantity_in_file_name(stem(raster.path)) or targets[0].name, targets[0].units)
        ]
    return targets


def _open_quality(quality: Located) -> Raster:
    """Open the first band of a quality raster, which is the only one that counts."""
    raster = Raster(quality.path, Content.CODES)
    raster.select(raster.bands[:1])
    return raster


def _pair_qualities(
    labels: Sequence[Located], qualities: Sequence[Located]
) -> dict[str, list[Located]]:
    """Return the quality rasters of each label raster, by the label raster's path."""
    if not qualities:
        return {}
    matches = pair_without_rivals(labels, qualities, "QUALITY", _open_quality)
    return {
        label.path: [found.raster for found in of_label]
        for label, of_label in zip(labels, matches, strict=True)
    }


def _log_pairs(
    scenes: Sequence[Located], labels_of_scene: Sequence[Sequence[Match]], feedback: Feedback
) -> None:
    for scene, labels in list(zip(scenes, labels_of_scene, strict=True))[:_MOST_LOGGED_SCENES]:
        if names := ", ".join(found.raster.name for found in labels):
            feedback.info(f"The labels of {scene.name} come from {names}.")
        else:
            feedback.info(f"There are no labels for {scene.name}.")
    if len(scenes) > _MOST_LOGGED_SCENES:
        feedback.info(f"… and {counted(len(scenes) - _MOST_LOGGED_SCENES, 'more scene')}.")


def _average(sources: Sequence[BandSource], window: Window) -> Floats:
    """Return a window of some label rasters, averaged where they overlap."""
    if len(sources) == 1:
        return sources[0].read(window)
    stacked = np.array([source.read(window) for source in sources])
    counts = (~np.isnan(stacked)).sum(axis=0, dtype=np.float32)
    with np.errstate(invalid="ignore"):
        average: Floats = np.nansum(stacked, axis=0) / counts
    return average


def _read_samples(ranks: Sequence[Sequence[BandSource]], window: Window) -> Samples | None:
    """Return the labels in a window, from rasters that are ranked by how well they suit the scene.

    Each pixel takes its value from the best rank that has one.
    """
    if not ranks:
        return None
    values = _average(ranks[0], window)
    for sources in ranks[1:]:
        values = np.where(np.isnan(values), _average(sources, window), values)
    samples, first = samples_of(values), ranks[0][0]
    if samples and isinstance(first, Resampled) and first.ratio < _COARSER_RATIO:
        return _with_one_place_per_label(samples, first, window)
    return samples


def _with_one_place_per_label(samples: Samples, labels: Resampled, window: Window) -> Samples:
    """Give all the pixels that repeat one pixel of a coarser label raster the place of that one."""
    corner = np.array([[window.col_off], [window.row_off]])
    fine, coarse = labels.grid, labels.source.grid
    columns, rows = np.floor(fine.pixels_in(coarse, *(samples.places + corner)))
    distinct, inverse = np.unique(columns + 1j * rows, return_inverse=True)
    middles = np.array(coarse.pixels_in(fine, distinct.real + 0.5, distinct.imag + 0.5))
    return replace(samples, places=np.floor(middles[:, inverse] + 1e-3) + 0.5 - corner)
