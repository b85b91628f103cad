"""Cue integration over time."""

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._core import (
    Estimate,
    associate_estimates,
    predict_state,
    smooth_history,
    update_state,
)
from orthofuse._numeric.angles import wrap_angles
from orthofuse.cues._angles import convert_to_period
from orthofuse.cues._clutter import DEFAULT_GATE, check_clutter, compute_gate_distance
from orthofuse.cues._labels import (
    ALL_AXES,
    COLUMNS,
    ROWS,
    Labels,
    align_arguments,
    align_to_state,
    find_label_indices,
)
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import (
    check_finite,
    convert_to_covariance,
    convert_to_finite_vector,
    convert_to_matrix,
    convert_to_square_matrix,
    convert_to_vector,
)
from orthofuse.cues.error_model.model import Model
from orthofuse.cues.evidence import Cue
from orthofuse.cues.gaussian import Gaussian
from orthofuse.cues.integration.run import Run
from orthofuse.cues.integration.settings import Settings
from orthofuse.cues.result import CueReport, CueState, Status, Update
from orthofuse.cues.sources import Measurement
from orthofuse.fusion.objectives import MaxMixture
from orthofuse.fusion.result import Fusion
from orthofuse.fusion.single import fuse

_NO_CHOICE = np.empty(0, np.int64)
# The evidence of a loss, and two pairs of counts of clutter and of all readings.
_INITIAL_LOSS_DETECTOR: Any = 0.0, (0.0, 0.0), (0.0, 0.0)


class Filter:
    """A Kalman filter that integrates cues, and chooses among the modes of ambiguous estimates.

    The parameters are also attributes, which may be assigned or edited at any time. A call that
    raises leaves it unchanged. It propagates a square root of `P`, which
    therefore stays positive semidefinite however ill-conditioned the run.

    Parameters
    ----------
    x : array_like, shape (n,) or (n, 1)
        The state, which keeps this shape.
    P : array_like, shape (n, n), (n,) or ()
        Its covariance.
    F : array_like, shape (n, n), (n,) or (), default 1
        The transition matrix.
    Q : array_like, shape (n, n), (n,) or (), default 0
        The covariance of the process noise.
    B : array_like, shape (n, k), optional
        The control matrix.
    model : Model, optional
        The error model that `update` uses.
    period : array_like, shape (n,) or (), optional
        For angles, which are kept within half a period of 0. It is infinite for a coordinate that
        is not periodic. A reading of one angle wraps likewise.
    history : bool, default False
        Record each step for `smooth`. Memory then grows with the number of steps.

    Raises
    ------
    ValueError
        If a shape is wrong, a value is not finite, `P` or `Q` is not positive semidefinite, or
        labels conflict.
    """

    __slots__ = (
        "B",
        "F",
        "P",
        "Q",
        "_cache",
        "_history",
        "_is_lost",
        "_labels",
        "_loss_detector",
        "_period",
        "model",
        "x",
    )

    def __init__(
        self,
        x: ArrayLike,
        P: ArrayLike,
        F: ArrayLike = 1.0,
        Q: ArrayLike = 0.0,
        *,
        B: ArrayLike | None = None,
        model: Model | None = None,
        period: ArrayLike | None = None,
        history: bool = False,
    ) -> None:
        size = convert_to_finite_vector(x, "x").size
        self._labels, (_, P, F, Q, B, period) = align_arguments(
            size,
            ("x", x, ALL_AXES),
            ("P", P, ALL_AXES),
            ("F", F, ALL_AXES),
            ("Q", Q, ALL_AXES),
            ("B", B, ROWS),
            ("period", period, ALL_AXES),
        )
        self.x = np.array(x, np.float64, ndmin=1)
        self.P, root = convert_to_covariance(P, "P", size)
        # A copy of `P`, which shows whether that has been edited, and its transposed root.
        self._cache = self.P.copy(), root.T
        self.F = check_finite(convert_to_square_matrix(F, "F", size), "F").copy()
        self.Q = convert_to_covariance(Q, "Q", size)[0]
        self.B, self.model = B, model
        self._period = None if period is None else convert_to_period(period, size)
        self._loss_detector, self._is_lost = _INITIAL_LOSS_DETECTOR, False
        self._history: list[list[Array]] | None = [] if history else None

    def predict(
        self,
        u: ArrayLike | None = None,
        B: ArrayLike | None = None,
        F: ArrayLike | None = None,
        Q: ArrayLike | None = None,
        *,
        fx: Callable[[Array], ArrayLike] | None = None,
    ) -> None:
        """Advance one frame: ``x = F x + B u`` and ``P = F P Fᵀ + Q``.

        Parameters
        ----------
        u : array_like, shape (k,), optional
            The control input.
        B, F, Q : array_like, optional
            They replace the attributes for this call.
        fx : callable, optional
            For a nonlinear motion, ``fx(x)`` replaces ``F x``, and `F` is its Jacobian. It receives
            a vector of shape (n,), as cues do.

        Raises
        ------
        ValueError
            As for `Filter`, or if `u` is given without `B`, or the prediction is not finite.
        """
        if F is None:
            F = self.F
        if Q is None:
            Q = self.Q
        if B is None:
            B = self.B
        history, step = self._history, None
        if fx is None:
            motion = F, Q, B, u, None
            step = predict_state(
                self.x, self.P, self._cache, self._period, motion, history is not None
            )
        (self.x, self.P, self._cache), record = step or self._predict_converted(u, B, F, Q, fx)
        if record and history is not None:
            history.append(record)

    def _predict_converted(
        self, u: Any, B: Any, F: Any, Q: Any, fx: Callable[[Array], ArrayLike] | None
    ) -> Any:
        """Predict from arguments in any form, or raise the error for an invalid one."""
        x, cov, _, labels = self._get_state()
        size = x.size
        predicted = None if fx is None else fx(x.copy())
        labels, (F, Q, B, predicted) = align_arguments(
            size,
            ("F", F, ALL_AXES),
            ("Q", Q, ALL_AXES),
            ("B", B, ROWS),
            ("fx(x)", predicted, ALL_AXES),
            state_labels=labels,
        )
        transition = check_finite(convert_to_square_matrix(F, "F", size), "F")
        noise = convert_to_covariance(Q, "Q", size)[0]
        mean = transition.dot(x) if fx is None else convert_to_vector(predicted, "fx(x)", size)
        if u is not None:
            mean = mean + _compute_control_offset(u, B, size, labels)
        motion = transition, noise, None, None, check_finite(mean, "the predicted x")
        x, is_recorded = x.reshape(np.shape(self.x)), self._history is not None
        if not (step := predict_state(x, cov, self._cache, self._period, motion, is_recorded)):
            raise ValueError("the predicted P must be finite, got an overflow")
        self._labels = labels
        return step

    def update(
        self,
        cues: Iterable[Cue | Estimate] | None,
        *,
        clutter_density: float | Sequence[float] | None = None,
        gate: float = DEFAULT_GATE,
        exclusive: bool = False,
        node_limit: int | None = None,
        **options: Any,
    ) -> Update:
        """Fuse this step's cues and estimates into `x` and `P`.

        The cues are integrated first. Then each `Estimate` contributes one mode, or none if it is
        clutter. The jointly most likely choice is found by exact search, with the models linearised
        at the state after the cues.

        Parameters
        ----------
        cues : iterable of Cue or Estimate, or None
            None means a step without readings, as in FilterPy. An estimate needs `sigma` or `cov`.
        clutter_density : float, or one for each estimate, optional
            The density of a false reading, in the units of a residual. A mode competes with it by
            its weight times its predicted density. 0 accepts a mode of every estimate.
        gate : float, default 0.999
            Without `clutter_density`, an estimate that is alone is clutter if its best mode lies
            outside the region of this probability. A cue is never clutter.
        exclusive : bool, default False
            Equal modes, such as one landmark, explain at most one estimate.
        node_limit : int, optional
            Stops the search, with ``optimal=False``. So does a `deadline`, or by default about a
            second's work.
        **options
            The options of `integrate`.

        Returns
        -------
        Update

        Raises
        ------
        ValueError
            As for `integrate`, or if an estimate does not suit the state, or no association gives
            a mode to every required estimate.
        """
        start_time = perf_counter()
        if (
            type(cues) is list
            and not options
            and (update := self._fuse_measurements(cues, start_time))
        ):
            return update
        items = [] if cues is None else list(cues) if isinstance(cues, Iterable) else cues
        if not isinstance(items, list) or not (
            estimates := [i for i in items if isinstance(i, Estimate)]
        ):
            return self._integrate_cues(items, options)
        others = [item for item in items if not isinstance(item, Estimate)]
        arguments = _describe_estimates(estimates, clutter_density, gate)
        saved = self.x, self.P, self._cache, self._labels
        try:
            update = self.update(others, **options)
            if not update.innovations.keys().isdisjoint(names := [item[1] for item in arguments]):
                raise ValueError(f"cue names must be distinct, got {[*update.cues, *names]}")
            seconds = options.get("deadline")
            time_limit = None if seconds is None else max(0.0, seconds - update.seconds)
            limits = time_limit, node_limit, None, None
            state = self.x, self.P, self._cache, self._period
            arrays, outcome, self._loss_detector = associate_estimates(
                state, self._labels, arguments, bool(exclusive), self._loss_detector, limits
            )
        except BaseException:
            self.x, self.P, self._cache, self._labels = saved
            raise
        (self.x, self.P, self._cache), update.mean, update.cov, update.root = arrays
        update.choice, innovations, log_likelihood, update.optimal, self._is_lost = outcome
        update.innovations |= {
            name: values
            for name, values in zip(names, innovations, strict=True)
            if values is not None
        }
        if update.status is Status.NO_EVIDENCE and update.innovations:
            update.status = Status.CONVERGED
        update.log_likelihood += log_likelihood
        update.lost, update.seconds = self._is_lost, perf_counter() - start_time
        return update

    def _integrate_cues(self, cues: Any, options: dict[str, Any]) -> Update:
        x, _, root, labels = self._get_state()
        if self._period is not None and isinstance(cues, list):
            cues = self._match_measurements(cues, labels)
        settings = Settings(**{"model": self.model, **options})
        run = Run(Gaussian.from_root(x, root, labels), cues, settings)
        for _ in run:
            pass
        result, (log_likelihood, innovations) = run.build_result(), run.compute_likelihood()
        mean = result.mean if self._period is None else wrap_angles(result.mean, self._period)
        self.x, self.P = mean.reshape(np.shape(self.x)).copy(), result.cov.copy()
        self._cache, self._labels = (result.cov.copy(), result.root.T.copy()), result.labels
        return Update(
            mean,
            result.cov,
            result.root,
            result.status,
            result.iterations,
            result.cues,
            result.seconds,
            result.labels,
            _NO_CHOICE,
            log_likelihood,
            innovations,
            True,
            self._is_lost,
        )

    def _match_measurements(self, cues: Iterable[Any], labels: Labels | None) -> list[Any]:
        return [
            cue.match_state(labels, self._period) if isinstance(cue, Measurement) else cue
            for cue in cues
        ]

    def _fuse_measurements(self, cues: list[Any], start_time: float) -> Update | None:
        """Update in one compiled call, or return None if a cue needs the integration loop."""
        measurements = []
        if self._period is not None:
            cues = self._match_measurements(cues, self._labels)
        for cue in cues:
            if type(cue) is not Measurement or cue.cost or not (arrays := cue.get_arrays()):
                return None
            measurements.append(arrays)
        if self.model or not (
            step := update_state(self.x, self.P, self._cache, self._period, measurements)
        ):
            return None
        (state, mean, cov, root), log_likelihood, outcomes = step
        reports, innovations = {}, {}
        for index, cue in enumerate(cues):
            name = f"cue {index}" if cue.name is None else str(cue.name)
            innovations[name], misfit = outcomes[index]
            reports[name] = CueReport(CueState.FINISHED, 1, 0.0, 0.0, misfit)
        if len(reports) < len(cues):
            return None
        self.x, self.P, self._cache = state
        status = Status.CONVERGED if cues else Status.NO_EVIDENCE
        return Update(
            mean,
            cov,
            root,
            status,
            1 if cues else 0,
            reports,
            perf_counter() - start_time,
            self._labels,
            _NO_CHOICE,
            log_likelihood,
            innovations,
            True,
            self._is_lost,
        )

    def relocalise(self, estimates: Iterable[Estimate], bounds: Any = None) -> Fusion:
        """Replace the state by a global search that ignores it, for when an update is `lost`.

        Coordinates that the search does not determine keep their mean and covariance. Use enough
        estimates to overdetermine the others, since any few modes agree on some state.

        Parameters
        ----------
        estimates : iterable of Estimate
            Each needs `sigma` or `cov`.
        bounds : (lower, upper), optional
            As for `orthofuse.fuse`, which also documents the errors.

        Returns
        -------
        Fusion
            The result of `orthofuse.fuse` with `MaxMixture`.
        """
        x, cov, _, labels = self._get_state()
        estimates = list(estimates)
        result = fuse(
            estimates, MaxMixture(), bounds=bounds, period=self._find_periods(estimates, labels)
        )
        if not (is_found := np.isfinite(result.x)).any():
            return result
        state = labels if labels and isinstance(result.dims[0], str) else range(x.size)
        if (dims := find_label_indices(tuple(result.dims), tuple(state))) is None:
            raise ValueError(f"dims must be among the state's {list(state)}, got {result.dims}")
        (found_mean, found_cov), dims = result.gaussian(), dims[is_found]
        x, cov = x.copy(), cov.copy()
        cov[dims] = cov[:, dims] = 0
        x[dims], cov[np.ix_(dims, dims)] = found_mean[is_found], found_cov[is_found][:, is_found]
        x = x if self._period is None else wrap_angles(x, self._period)
        self.x, self.P, self._labels = x.reshape(np.shape(self.x)), cov, labels
        self._loss_detector, self._is_lost = _INITIAL_LOSS_DETECTOR, False
        if self._history:
            # With a zero transition matrix, the smoother does not spread the jump to earlier steps.
            self._history[-1][3].fill(0)
        return result

    def _find_periods(
        self, estimates: list[Estimate], labels: Labels | None
    ) -> dict[Any, float] | None:
        """Return the period of each coordinate that an estimate without a model observes."""
        if self._period is None:
            return None
        periods: dict[Any, float] = dict(zip(labels or (), self._period.tolist(), strict=False))
        periods.update(enumerate(self._period.tolist()))
        direct = [item for item in estimates if isinstance(item, Estimate) and item.model is None]
        return {dim: periods[dim] for item in direct for dim in item.dims if dim in periods} or None

    def smooth(self) -> tuple[Array, Array]:
        """Estimate every recorded step from all readings, by the Rauch-Tung-Striebel smoother.

        A step starts at a call of `predict`. The filter is unchanged, and may continue.

        Returns
        -------
        means : ndarray, shape (steps + 1, n)
            Row 0 is the state before the first `predict`, and the last row is `x`.
        covs : ndarray, shape (steps + 1, n, n)

        Raises
        ------
        ValueError
            If the filter was created without ``history=True``, or the size of `x` has changed.
        """
        if self._history is None:
            raise ValueError("smooth requires a Filter with history=True, got history=False")
        x, _, root, _ = self._get_state()
        if sizes := {len(record[0]) for record in self._history} - {x.size}:
            raise ValueError(
                f"smooth requires x to keep its size, got {x.size} entries after {min(sizes)}"
            )
        return smooth_history(self._history, x, root.T, self._period)

    def _get_state(self) -> tuple[Array, Array, Array, Labels | None]:
        """Return `x`, `P`, its root and the labels. The root is recomputed if `P` has changed."""
        x, P, labels, cov, root = self.x, self.P, self._labels, self._cache[0], self._cache[1].T
        if type(x) is not np.ndarray or type(P) is not np.ndarray:
            labels, (x, P) = align_arguments(
                np.size(x), ("x", x, ALL_AXES), ("P", P, ALL_AXES), state_labels=labels
            )
        x = convert_to_finite_vector(x, "x", None if self._period is None else self._period.size)
        if x.size != len(cov) or not np.array_equal(P, cov):
            cov, root = convert_to_covariance(P, "P", x.size)
        return x, cov, root, labels


def _describe_estimates(
    estimates: list[Estimate], clutter_density: Any, gate: float
) -> list[tuple[Estimate, str, float | None, float]]:
    """Return each estimate with its name, its clutter density and its gate's squared distance."""
    if clutter_density is None or np.ndim(clutter_density) == 0:
        check_clutter(clutter_density, gate)
        densities = [clutter_density] * len(estimates)
    else:
        densities = convert_to_vector(clutter_density, "clutter_density", len(estimates)).tolist()
        for density in densities:
            check_clutter(density, gate)
    described = {}
    for index, (estimate, density) in enumerate(zip(estimates, densities, strict=True)):
        name = f"estimate {index}" if estimate.name is None else estimate.name
        if name in described:
            raise ValueError(f"cue names must be distinct, got {name!r} twice")
        distance = compute_gate_distance(gate, estimate.modes.shape[1]) if density is None else 0.0
        described[name] = estimate, name, density, distance
    return list(described.values())


def _compute_control_offset(
    u: ArrayLike, B: ArrayLike | None, size: int, labels: Labels | None
) -> Array:
    """Return ``B u`` for a state of `size` coordinates."""
    if B is None:
        raise ValueError("a control input u requires a control matrix B, got None")
    control = convert_to_vector(u, "u")
    if np.ndim(B) == 0 and control.size == size:
        control = convert_to_vector(align_to_state(u, "u", size, labels), "u")
        B = convert_to_square_matrix(B, "B", size)
    _, (_, B) = align_arguments(control.size, ("u", u, ALL_AXES), ("B", B, COLUMNS))
    offset: Array = convert_to_matrix(B, "B", size, control.size).dot(control)
    return offset
