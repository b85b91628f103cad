from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, Self, TypedDict, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "CONFIDENT_LOG_ODDS",
    "MAX_MAGNITUDE",
    "MAX_POSE_LAG",
    "MAX_VALUES",
    "NULL_PIVOT",
    "PHASES",
    "REPORT_FIELDS",
    "TYPICAL_LOG_ODDS",
    "VERSION",
    "WEAK_PIVOT",
    "CellColours",
    "ColourModel",
    "CorrelationFilter",
    "Estimate",
    "ModelHandle",
    "MultiviewModel",
    "ResolvedCoordinates",
    "Solution",
    "Spectrum",
    "algorithm1",
    "associate_estimates",
    "check_objective",
    "compress_residuals",
    "compute_cell_features",
    "compute_damped_step",
    "compute_information_root",
    "compute_qr_factor",
    "compute_residual_cost",
    "compute_slope",
    "compute_squared_norm",
    "compute_temporal_prior",
    "count_confident_peaks",
    "estimate_pose_scales",
    "factor_psd_matrix",
    "filter_log",
    "fuse",
    "fuse_batch",
    "fuse_top",
    "group_frame_peaks",
    "inflate_system",
    "instruction_set",
    "measure_pair_errors",
    "merge_duplicate_peaks",
    "merge_instance_fragments",
    "multichromatic_pair",
    "predict_state",
    "prepare_measurement",
    "register",
    "resolve_estimates",
    "resolve_sources",
    "score_pose_rows",
    "smooth_history",
    "solve_information_system",
    "solve_newton_step",
    "solve_transposed",
    "update_state",
    "verify",
    "whiten_system",
]

CONFIDENT_LOG_ODDS: Final[float]
MAX_MAGNITUDE: Final[float]
MAX_POSE_LAG: Final[int]
MAX_VALUES: Final[int]
NULL_PIVOT: Final[float]
PHASES: Final[list[str]]
REPORT_FIELDS: Final[list[tuple[str, str]]]
TYPICAL_LOG_ODDS: Final[float]
VERSION: Final[str]
WEAK_PIVOT: Final[float]

type _Floats = NDArray[np.float64]
type _Integers = NDArray[np.int64]
type _Dims = tuple[int, ...] | tuple[str, ...]
# scale, period and dimension_count
type _Coordinates = tuple[object, object, int | None]
# time_limit, node_limit, gap and workers
type _Limits = tuple[float | None, int | None, float | None, int | None]

# The loops of `fuse_poses`. They read the types of `orthofuse.pose` by attribute.
class _ScoredRows(TypedDict):
    peak: _Integers  # (ranks, rows, joints)
    utility: NDArray[np.float32]  # (ranks, rows, joints)
    rank: _Integers  # (rows, joints), final for the joints that no estimate observes
    ambiguous_rows: _Integers
    mode_counts: _Integers  # By ambiguous row and edge
    modes: _Floats
    log_weights: _Floats

def compute_temporal_prior(peaks: object) -> NDArray[np.float32]: ...
def count_confident_peaks(peaks: object, body: object) -> NDArray[np.int32]: ...
def estimate_pose_scales(poses: object, body: object, is_video: bool) -> NDArray[np.float32]: ...
def group_frame_peaks(
    peaks: object,
    body: object,
    affinities: object,
    directions: object,
    pose_count: int,
    frames: list[int],
) -> _Integers: ...
def merge_duplicate_peaks(
    peaks: object, radius: list[float]
) -> tuple[NDArray[np.float32], NDArray[Any]]: ...
def merge_instance_fragments(poses: _Integers, peaks: object, body: object) -> _Integers: ...
def score_pose_rows(
    rows: object, tracks: _Integers, evidence: object, body: object, calibration: object
) -> _ScoredRows: ...

@final
class Estimate:
    def __new__(
        cls,
        modes: ArrayLike,
        dims: Iterable[int] | Iterable[str] | None = None,
        weights: ArrayLike | None = None,
        name: str | None = None,
        *,
        log_weights: ArrayLike | None = None,
        required: bool = False,
        model: Any = None,
        sigma: ArrayLike | None = None,
        cov: ArrayLike | None = None,
    ) -> Self: ...
    @property
    def modes(self) -> _Floats: ...
    @property
    def dims(self) -> _Dims: ...
    @property
    def weights(self) -> _Floats | None: ...
    @property
    def log_weights(self) -> _Floats | None: ...
    @property
    def name(self) -> str | None: ...
    @property
    def required(self) -> bool: ...
    @property
    def model(self) -> Any: ...
    @property
    def sigma(self) -> _Floats | None: ...
    @property
    def cov(self) -> _Floats | None: ...

@final
class ModelHandle:
    def __new__(cls, kind: str, *parameters: ArrayLike) -> Self: ...
    def compute_residuals(self, x: ArrayLike, modes: ArrayLike, /) -> tuple[_Floats, _Floats]: ...
    def undistort_pixels(self, pixels: ArrayLike, /) -> _Floats: ...
    def get_pose(self) -> tuple[_Floats, _Floats]: ...
    def get_shape(self) -> tuple[int, int]: ...

@final
class MultiviewModel:
    @staticmethod
    def fit(
        views: Sequence[object],
        joint_count: int,
        anatomy: tuple[Sequence[Sequence[int]], Sequence[Sequence[int]], int | None],
        initial_std: float,
        limits: _Limits,
        /,
    ) -> MultiviewModel | None: ...
    @property
    def camera_stds(self) -> list[float]: ...
    @property
    def held_out_errors(self) -> list[float]: ...
    @property
    def bones(self) -> list[tuple[int, int, float]]: ...
    def triangulate(
        self,
        views: Sequence[object],
        settings: tuple[_Floats, int, bool],
        limits: _Limits,
        progress: Sequence[Callable[[int], object]],
        /,
    ) -> dict[str, Any]: ...

def measure_pair_errors(
    views: Sequence[object], joint_count: int, pairs: Sequence[Sequence[int]], limits: _Limits, /
) -> _Floats: ...

@final
class ResolvedCoordinates:
    dims: Final[_Dims]
    scale: Final[_Floats | None]
    period: Final[_Floats | None]
    indices: Final[list[list[int]]]

@final
class Solution:
    x: Final[_Floats]
    centroid: Final[_Floats]
    choice: Final[_Integers]
    inliers: Final[NDArray[np.bool_]]
    box: Final[_Floats]
    radius: Final[float]
    support: Final[_Integers]
    value: Final[float]
    bound: Final[float]
    nodes: Final[int]
    status: Final[str]
    message: Final[str]
    dims: Final[_Dims]
    scale: Final[_Floats | None]
    period: Final[_Floats | None]
    gap: Final[float]
    report: Final[bytes]
    fit: Final[_Floats | None]

# A filter's copy of P and its transposed root; its x, P and that cache; those and a result's arrays
type _Cache = tuple[_Floats, _Floats]
type _State = tuple[_Floats, _Floats, _Cache]
type _Result = tuple[_State, _Floats, _Floats, _Floats]

def compute_squared_norm(array: _Floats, /) -> float: ...
def compute_residual_cost(system: _Floats, point: _Floats, /) -> float: ...
def compute_slope(
    system: _Floats, point: _Floats, direction: _Floats, /
) -> tuple[float, float]: ...
def solve_transposed(upper: _Floats, right_side: _Floats, /) -> _Floats: ...
def factor_psd_matrix(
    matrix: _Floats, min_pivot: float, /
) -> tuple[_Floats, list[int] | None] | None: ...
def compute_qr_factor(rows: _Floats, /) -> _Floats: ...
def compute_information_root(rows: _Floats, /) -> _Floats: ...
def solve_information_system(systems: list[_Floats], size: int, /) -> tuple[_Floats, _Floats]: ...
def solve_newton_step(
    systems: list[_Floats], point: _Floats, /
) -> tuple[tuple[_Floats, _Floats], _Floats, float]: ...
def compute_damped_step(
    system: _Floats, point: _Floats, factor: _Floats | None, /
) -> tuple[_Floats, _Floats]: ...
def inflate_system(
    system: _Floats, error_root: _Floats, variance: float, error_mean: _Floats | None = None, /
) -> _Floats: ...
def whiten_system(rows: _Floats, target: _Floats, basis: _Floats, point: _Floats, /) -> _Floats: ...
def compress_residuals(
    residuals: object, jacobian: object, /
) -> tuple[_Floats, _Floats, float, _Floats] | None: ...
def predict_state(
    x: object,
    cov: object,
    cache: _Cache,
    period: _Floats | None,
    motion: tuple[object, object, object, object, _Floats | None],
    is_recorded: bool,
    /,
) -> tuple[_State, list[_Floats] | None] | None: ...
def prepare_measurement(
    z: object, noise: object, matrix: object, /
) -> tuple[_Floats, _Floats, _Floats] | None: ...
def update_state(
    x: object, cov: object, cache: _Cache, period: _Floats | None, measurements: list[Any], /
) -> tuple[_Result, float, list[tuple[_Floats, float]]] | None: ...
def associate_estimates(
    state: tuple[_Floats, _Floats, _Cache, _Floats | None],
    labels: object,
    estimates: Sequence[tuple[Estimate, str, float | None, float]],
    is_exclusive: bool,
    detector: Any,
    limits: _Limits,
    /,
) -> tuple[_Result, tuple[_Integers, list[_Floats | None], float, bool, bool], Any]: ...
def smooth_history(
    steps: Sequence[Any], mean: _Floats, root: _Floats, period: _Floats | None, /
) -> tuple[_Floats, _Floats]: ...
def filter_log(arguments: dict[str, Any], /) -> dict[str, Any]: ...
def instruction_set() -> str: ...
def check_objective(objective: object) -> None: ...
def resolve_estimates(
    estimates: Iterable[Estimate], coordinates: _Coordinates, /
) -> ResolvedCoordinates: ...
def resolve_sources(
    source_dims: Sequence[object], coordinates: _Coordinates, /
) -> ResolvedCoordinates: ...
def fuse(
    estimates: Iterable[Estimate],
    objective: object,
    coordinates: _Coordinates,
    initial_choice: ArrayLike | None,
    constraints: object,
    limits: _Limits,
    /,
) -> Solution: ...
def fuse_top(
    estimates: Iterable[Estimate],
    objective: object,
    k: int,
    separation: float,
    coordinates: _Coordinates,
    initial_choice: ArrayLike | None,
    constraints: object,
    limits: _Limits,
    /,
) -> tuple[list[Solution], str | None]: ...
def fuse_batch(settings: object, arrays: dict[str, Any], first_frame: int, /) -> dict[str, Any]: ...
def register(
    source: ArrayLike,
    candidates: ArrayLike,
    weights: ArrayLike | None,
    scale_range: tuple[float, float] | None,
    objective: object,
    limits: _Limits,
    /,
) -> Solution: ...
def algorithm1(
    estimates: Iterable[Estimate], objective: object, coordinates: _Coordinates, limits: _Limits, /
) -> Solution: ...
def multichromatic_pair(
    estimates: Iterable[Estimate], objective: object, coordinates: _Coordinates, limits: _Limits, /
) -> dict[str, Any]: ...
def verify(
    estimates: Iterable[Estimate],
    objective: object,
    coordinates: _Coordinates,
    constraints: object,
    fields: dict[str, Any],
    /,
) -> dict[str, float] | str: ...
def compute_cell_features(patch: NDArray[np.float32]) -> NDArray[np.float32]: ...

@final
class CellColours:
    def __new__(cls, patch: NDArray[np.float32]) -> Self: ...

@final
class ColourModel:
    def __new__(cls) -> Self: ...
    def update_histograms(
        self,
        colours: CellColours,
        foreground: NDArray[np.float32],
        background: NDArray[np.float32],
        rates: tuple[float, float],
    ) -> None: ...
    def compute_probabilities(self, colours: CellColours) -> NDArray[np.float32]: ...

@final
class Spectrum:
    def __new__(
        cls, features: NDArray[np.float32], gains: NDArray[np.float32], window: NDArray[np.float32]
    ) -> Self: ...
    def centre_on(self, x: float, y: float) -> None: ...

@final
class CorrelationFilter:
    def __new__(cls, sample: Spectrum, sigma: float) -> Self: ...
    def find_peaks(
        self, sample: Spectrum, priors: NDArray[np.float32], min_score: float, max_count: int
    ) -> NDArray[np.float64]: ...
    def train_filter(
        self,
        sample: Spectrum,
        support: NDArray[np.float32],
        rate: float,
        decay: float,
        power_floor: float,
    ) -> None: ...
