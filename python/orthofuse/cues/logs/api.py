"""Filter and smooth a whole log in one call."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofuse import _core
from orthofuse._validation import Integers
from orthofuse.cues._angles import convert_to_period
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import check_positive
from orthofuse.cues.gaussian import GaussianLike, convert_to_gaussian
from orthofuse.cues.logs.motion import ConstantVelocity, LinearMotion, Motion, Odometry
from orthofuse.cues.logs.sensors import LandmarkLog, ModeLog, SensorLog
from orthofuse.cues.logs.settings import LogSettings

# On real robot logs, 4 lost the track where 8 did not, and 32 gained nothing.
DEFAULT_MAX_HYPOTHESES = 8

# A step, and the mean and root that replace its prediction.
type Reset = tuple[int, tuple[Array, Array]]
# For each sensor, the mode of each reading, or None for a `MeasurementLog`.
type Choices = Sequence[Integers | None]


@dataclass(frozen=True, slots=True, eq=False)
class Track:
    """The result of `filter_log`.

    Attributes
    ----------
    mean, cov : ndarray, shape (steps, n) and (steps, n, n)
        The filtered state: that of the most likely hypothesis, given the readings up to each step.
    smoothed_mean, smoothed_cov : ndarray, or None without `smooth`
        The state given all readings and `choices`.
    choices : tuple of ndarray of int
        For each sensor, the mode or landmark of each reading under the hypothesis that is most
        likely at the end. -1 means clutter. It is None for a `MeasurementLog`.
    log_likelihoods : ndarray, shape (steps,)
        Each step's increase of the most likely hypothesis's log likelihood.
    lost : ndarray of bool, shape (steps,)
        Whether so many recent readings were rejected that the filtered state is probably wrong.
    optimal : ndarray of bool, shape (steps,)
        Whether the step's association searches finished within their limit.
    relocalised_steps : list of int
        The steps at which the final hypothesis restarts from a global search.
    """

    mean: Array
    cov: Array = field(repr=False)
    smoothed_mean: Array | None
    smoothed_cov: Array | None = field(repr=False)
    choices: tuple[Integers | None, ...]
    log_likelihoods: Array = field(repr=False)
    lost: NDArray[np.bool_] = field(repr=False)
    optimal: NDArray[np.bool_] = field(repr=False)
    relocalised_steps: list[int]

    @property
    def log_likelihood(self) -> float:
        """The log density of all readings, and of `choices`."""
        return float(self.log_likelihoods.sum())


class Log:
    """The validated arguments of `filter_log`, which documents them."""

    def __init__(
        self,
        prior: GaussianLike,
        motion: Motion,
        sensors: SensorLog | Sequence[SensorLog],
        period: ArrayLike | None,
        exclusive: bool,
        max_hypotheses: int,
        relocalise: bool,
    ) -> None:
        self.prior, self.motion = convert_to_gaussian(prior, "prior"), motion
        if not isinstance(motion, LinearMotion | ConstantVelocity | Odometry):
            raise TypeError(
                "motion must be a LinearMotion, ConstantVelocity or Odometry, got "
                f"{type(motion).__name__}"
            )
        self.sensors: list[Any] = list(sensors) if isinstance(sensors, Sequence) else [sensors]
        for sensor in self.sensors:
            if not isinstance(sensor, SensorLog):
                raise TypeError(
                    "sensors must each be a MeasurementLog, CandidateLog or LandmarkLog, got "
                    f"{type(sensor).__name__}"
                )
            if isinstance(sensor, LandmarkLog) and isinstance(motion, ConstantVelocity):
                raise ValueError(
                    "a LandmarkLog requires a state that starts with (x, y, heading), got the "
                    "positions and velocities of ConstantVelocity"
                )
        check_positive(max_hypotheses, "max_hypotheses", integer=True)
        self.size = self.prior.mean.size
        self._period = convert_to_period(np.inf if period is None else period, self.size)
        if isinstance(motion, Odometry):
            self._period[2:] = 2 * np.pi
        step_count = motion.step_count
        if step_count is None:
            step_count = max((int(s.steps.max(initial=-1)) + 1 for s in self.sensors), default=0)
        self._offsets = [sensor.compute_offsets(step_count) for sensor in self.sensors]
        self._arguments = {
            "prior": (self.prior.mean, self.prior.root),
            "periods": self._period.tolist(),
            "step_count": step_count,
            "max_hypotheses": min(max_hypotheses, sys.maxsize),
            "exclusive": bool(exclusive),
            "relocalise": bool(relocalise),
        }
        self.known_choices: Choices = [getattr(sensor, "choice", None) for sensor in self.sensors]
        self.searched_indices = [
            index
            for index, sensor in enumerate(self.sensors)
            if isinstance(sensor, ModeLog) and sensor.choice is None
        ]

    def check_settings(self, settings: LogSettings) -> None:
        """Raise unless `settings` are for this kind of motion and these sensors."""
        if not isinstance(settings, LogSettings):
            raise TypeError(f"settings must come from fit_log, got {type(settings).__name__}")
        expected = [self.motion.count_scales(self.size), *(s.component_count for s in self.sensors)]
        lengths = [len(scales) for scales in (settings.process_scales, *settings.noise_scales)]
        if lengths != expected:
            raise ValueError(
                f"settings must have scales of lengths {expected} for the motion and the sensors, "
                f"got {lengths}"
            )

    def run_filter(
        self,
        settings: LogSettings | None,
        choices: Choices,
        resets: Sequence[Reset] = (),
        smooth: bool = False,
    ) -> dict[str, Any]:
        """Run the core, which searches where `choices` has None. Smoothing allows no search."""
        linear_sensors, mode_sensors = [], []
        for index, sensor in enumerate(self.sensors):
            scales = settings.noise_scales[index] if settings else np.ones(sensor.component_count)
            arguments = sensor.build_arguments(self._period, np.asarray(scales))
            arguments["offsets"] = self._offsets[index]
            if isinstance(sensor, ModeLog):
                density = settings.clutter_densities[index] if settings else None
                density = sensor.clutter_density if density is None else density
                mode_sensors.append(
                    arguments | {"clutter_density": density, "choice": choices[index]}
                )
            else:
                linear_sensors.append(arguments)
        result = _core.filter_log(
            self._arguments
            | {
                "motion": self.motion.build_arguments(self.size, settings),
                "linear_sensors": linear_sensors,
                "mode_sensors": mode_sensors,
                "resets": resets,
                "smooth": smooth,
            }
        )
        found = iter(result["choices"])
        result["choices"] = tuple(
            next(found) if choice is None and isinstance(sensor, ModeLog) else choice
            for sensor, choice in zip(self.sensors, choices, strict=True)
        )
        return result


def filter_log(
    prior: GaussianLike,
    motion: Motion,
    sensors: SensorLog | Sequence[SensorLog],
    settings: LogSettings | None = None,
    *,
    smooth: bool = True,
    period: ArrayLike | None = None,
    exclusive: bool = True,
    max_hypotheses: int = DEFAULT_MAX_HYPOTHESES,
    relocalise: bool = True,
) -> Track:
    """Filter and smooth a whole log. Time and memory are linear in its length.

    Each step predicts by `motion`, and then fuses that step's readings. Where their association is
    unknown, each hypothesis is extended by the jointly most likely ones, found by exact search.

    Parameters
    ----------
    prior : Gaussian
        The state before the first step's motion.
    motion : LinearMotion, ConstantVelocity or Odometry
    sensors : MeasurementLog, CandidateLog or LandmarkLog, or a sequence of them
    settings : LogSettings, optional
        From `fit_log`. By default the noise is taken as given.
    smooth : bool, default True
        Also run the Rauch-Tung-Striebel smoother.
    period : array_like, shape (n,) or (), optional
        For angles in the state, as for `Filter`.
    exclusive : bool, default True
        A landmark explains at most one reading of a `LandmarkLog` in each step.
    max_hypotheses : int, default 8
        The number of association histories that are kept, so that later readings can overturn a
        choice. With 1, each step is as `Filter.update`.
    relocalise : bool, default True
        When a robot with `Odometry` and a `LandmarkLog` is lost, search the whole map for it.

    Returns
    -------
    Track

    Raises
    ------
    TypeError
        If an argument has another type.
    ValueError
        If the shapes disagree, a covariance is not valid, or the state overflows. The message names
        the step.
    """
    log = Log(prior, motion, sensors, period, exclusive, max_hypotheses, relocalise)
    if settings is not None:
        log.check_settings(settings)
    is_known = not log.searched_indices
    result = log.run_filter(settings, log.known_choices, smooth=bool(smooth) and is_known)
    smoothed = result["smoothed"]
    if smooth and not is_known:
        smoothed = log.run_filter(settings, result["choices"], result["resets"], True)["smoothed"]
    (mean, cov), (smoothed_mean, smoothed_cov) = result["filtered"], smoothed or (None, None)
    return Track(
        mean,
        cov,
        smoothed_mean,
        smoothed_cov,
        result["choices"],
        result["log_likelihoods"],
        result["lost"],
        result["optimal"],
        [step for step, _ in result["resets"]],
    )
