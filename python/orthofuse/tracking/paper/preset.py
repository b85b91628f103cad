"""The settings of the paper's trackers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from orthofuse._core import Estimate
from orthofuse._numeric.arrays import Floats, Mask
from orthofuse.fusion.single import fuse


class FusionResult(Protocol):
    """The fields of `orthofuse.Fusion` that the paper's trackers read."""

    @property
    def x(self) -> Floats: ...

    @property
    def inliers(self) -> Mask: ...


@dataclass(frozen=True, kw_only=True)
class PaperPreset:
    """The settings of the paper's method. ``preset="paper"`` is equivalent to ``PaperPreset()``.

    Each part samples rigid patches near its previous position, and keeps those whose squared
    difference from the first frame is below a threshold. Appearance and scale are not updated.

    Parameters
    ----------
    samples : int
        Patches per part and frame.
    threshold : float
        The largest root-mean-square difference of a match, as a fraction of the first frame's
        intensity range.
    max_modes : int
        The number of best matches that each part keeps.
    reach : float
        The standard deviation of a sample's shift, as a fraction of the box's side or of the mean
        bone length.
    fuse : callable
        Called with the estimates and ``"median"`` or ``"max"``. `Ransac` is the paper's baseline.
    seed : int
        The seed of the sampling.

    Raises
    ------
    ValueError
        If `samples`, `threshold`, `max_modes` or `reach` is not positive.
    """

    samples: int = 1000
    threshold: float = 0.15
    max_modes: int = 200
    reach: float = 0.15
    fuse: Callable[[Sequence[Estimate], Literal["max", "median"]], FusionResult] = fuse
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("samples", "threshold", "max_modes", "reach"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}")
