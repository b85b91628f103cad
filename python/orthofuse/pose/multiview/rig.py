"""Finds swapped files, late cameras and miscalibrated cameras, from how well the views agree.

The error of a pair of views is the distance of their peaks from each other's epipolar lines. It is
compared with that of the other pairs, and with the chance level, which different joints give.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from orthofuse import _core
from orthofuse._numeric.statistics import compute_median, compute_quantiles
from orthofuse._validation import Floats, Integers
from orthofuse.pose.multiview.views import Recording, ViewArrays

# Frames on which the views are compared, and the fewest joints that give a pair's error.
_SAMPLE_FRAME_COUNT, _MIN_SAMPLE_COUNT = 48, 5
# This quantile of a pair's errors ignores the animals that only one camera sees. For normal errors
# it is this many standard deviations.
_ERROR_QUANTILE, _ERROR_QUANTILE_STDS = 0.35, 0.454
# A camera disagrees if its error is this many times that of the others.
_MAX_ERROR_RATIO = 3.0
# A pair's error varies more on fewer frames. Ratios must then be larger, by this power of the
# shortfall from `_SAMPLE_FRAME_COUNT`, which is 3.6 for one frame.
_SAMPLE_MARGIN_EXPONENT = 1 / 3
# As fractions of the chance level: an error that is harmless, and one at which a camera that
# disagrees is left out; one that is suspect in any rig, and one at which no cameras agree.
_HARMLESS_FRACTION, _EXCLUDED_FRACTION = 0.03, 0.2
_SUSPECT_FRACTION, _UNRELATED_FRACTION = 0.3, 0.6
# In pixels. Smaller errors are those of rounding.
_MIN_ERROR = 1e-4
# The longest delay that is searched for, in frames, and the most cameras that it is tested against.
_MAX_DELAY, _MAX_PARTNER_COUNT = 60, 4
# Every view is probed at the shortest delays, for about 20 ms or a few percent of the whole time:
# this many comparisons of a peak with a camera, or one delay per this many frames.
_PROBE_BUDGET, _FRAMES_PER_PROBE = 200_000, 500
# A delay must reduce the log error by this much, and by this many standard errors. The last number
# of standard errors at a probe starts the search.
_MIN_DELAY_GAIN, _MIN_DELAY_SIGNIFICANCE, _MIN_SEARCH_SIGNIFICANCE = 0.01, 4.0, 1.5
# A network's errors drift, so a shift that leaves little overlap often fits better by chance. It
# must reduce the log error by this multiple of the square of its ratio to the overlap.
_DRIFT_PENALTY = 1.0
# The most and the fewest frames on which a delay is confirmed, and the delays that are compared.
_DELAY_FRAME_COUNT, _MIN_DELAY_FRAME_COUNT, _REFINED_DELAY_COUNT = 400, 10, 7
# All orders of up to this many disagreeing views are tried, and otherwise only exchanges of two.
_MAX_PERMUTED_COUNT = 5
# On fewer frames, two cameras that see different animals may fit the other order by chance.
_MIN_PAIR_SWAP_FRAME_COUNT = 5


class Agreement(NamedTuple):
    """How well the used views agree."""

    errors: Floats
    """(views, views) standard deviations in pixels. NaN for a pair with too few common joints."""
    chance_error: float
    """NaN for a single joint. `min` and `max` ignore it unless it is their first argument."""
    typical_error: float
    """The median error of a pair, which is positive even for exact input."""

    @property
    def max_error(self) -> float:
        """The largest error of a pair that agrees."""
        best_error = float(np.fmin.reduce(self.errors, None))
        max_error = min(_MAX_ERROR_RATIO * best_error, _SUSPECT_FRACTION * self.chance_error)
        return max(self.harmless_error, max_error)

    @property
    def harmless_error(self) -> float:
        """The error below which a pair agrees in any rig."""
        return max(_MIN_ERROR, _HARMLESS_FRACTION * self.chance_error)

    def find_suspects(self) -> list[int]:
        """Return the views that disagree with at least half of the others."""
        counts = (self.errors > self.max_error).sum(1)
        return np.flatnonzero((counts > 0) & (2 * counts >= (self.errors >= 0).sum(1))).tolist()


class RigChecker:
    """Measures the views of `recording`, and corrects them in place."""

    def __init__(self, recording: Recording, workers: int | None) -> None:
        self._recording, self._views = recording, recording.views
        self._frames = recording.sample_frames(_SAMPLE_FRAME_COUNT)
        self._margin = (_SAMPLE_FRAME_COUNT / max(len(self._frames), 1)) ** _SAMPLE_MARGIN_EXPONENT
        self._limits = None, None, None, workers
        self.agreement = self._measure_agreement()

    def correct_views(self) -> None:
        """Give each view its camera and its delay, and stop using those that still disagree.

        Raises
        ------
        ValueError
            If the files are in the wrong order, and several other orders fit equally well.
        """
        if self._correct_order():
            self.agreement = self._measure_agreement()
        self._correct_delays()
        while self._exclude_worst_view(self._compare_pair_errors()):
            pass

    def check_held_out_errors(self, errors: Sequence[float]) -> bool:
        """Stop using the view that is far from the others' joints, if any. Return whether one was.

        This finds a camera whose error lies along its epipolar lines.
        """
        used = [index for index, error in enumerate(errors) if error >= 0]
        if len(used) <= 3:
            return False
        others = [compute_median(np.array([errors[i] for i in used if i != own])) for own in used]
        return self._exclude_worst_view(
            [(errors[own], float(other), own) for own, other in zip(used, others, strict=True)]
        )

    def describe_disagreement(self, held_out_errors: Sequence[float]) -> str | None:
        """Return a message if the used views disagree, and no single one is the cause."""
        errors, chance_error, _ = self.agreement
        if not (errors >= 0).any():
            return None
        advice = "Check the calibration, the order of the files and their synchronisation"
        best_error = np.nanmin(errors)
        if best_error > _UNRELATED_FRACTION * chance_error:
            names = ", ".join(view.source for view in self._views if view.is_used)
            return (
                f"no two of {names} agree: the best pair is {best_error:.3g} px apart, and "
                f"different joints are {chance_error:.3g} px apart. {advice}"
            )
        max_ratio = self._margin * _MAX_ERROR_RATIO
        max_error = max(max_ratio * best_error, _EXCLUDED_FRACTION * chance_error, _MIN_ERROR)
        worst_pair = np.unravel_index(np.nanargmax(errors), errors.shape)
        if errors[worst_pair] > max(max_error, 2 * self.agreement.typical_error):
            first, second = (self._views[index].camera_name for index in worst_pair)
            return (
                f"cameras {first!r} and {second!r} are {_format_error(errors[worst_pair])}, and "
                f"the best pair {best_error:.3g} px. One of them may be miscalibrated. {advice}"
            )
        if (error := compute_median(np.array(held_out_errors))) > max_error:
            names = ", ".join(repr(view.camera_name) for view in self._views if view.is_used)
            return (
                f"cameras {names} agree in pairs, but a joint from two of them is {error:.3g} px "
                f"from its peak in another. One of them may be miscalibrated. {advice}"
            )
        return None

    def _measure_errors(self, views: list[ViewArrays], pairs: Sequence[Sequence[int]]) -> Floats:
        """Return the (pairs, frames, joints) errors. A pair is two views and a shift of joints."""
        return _core.measure_pair_errors(views, len(self._recording.joints), pairs, self._limits)

    def _measure_agreement(self) -> Agreement:
        arrays = [view.select_frames(self._frames) for view in self._views]
        pairs = list(itertools.combinations(range(len(arrays)), 2))
        shifts = [0, len(self._recording.joints) // 2]
        cells = self._measure_errors(arrays, [(*pair, shift) for shift in shifts for pair in pairs])
        pair_errors, chance_errors = _summarise_errors(cells).reshape(2, -1)
        errors = np.full((len(arrays), len(arrays)), np.nan)
        first, second = np.transpose(pairs)
        errors[first, second] = errors[second, first] = pair_errors
        chance_errors[np.isinf(chance_errors) | (shifts[1] == 0)] = np.nan
        chance_error = float(compute_median(chance_errors))
        if (is_finite := np.isfinite(pair_errors)).any():
            typical_error = float(compute_median(pair_errors[is_finite]))
        else:
            own_cells = np.abs(cells[: len(pairs)])
            typical_error = float(own_cells[np.isfinite(own_cells)].max(initial=0))
        return Agreement(errors, chance_error, max(_MIN_ERROR, typical_error, chance_error / 1000))

    def _correct_order(self) -> bool:
        """Exchange the cameras of views if that makes them all agree. Return whether it did."""
        views, suspects = self._views, self.agreement.find_suspects()
        if len(views) == 2 and len(self._frames) < _MIN_PAIR_SWAP_FRAME_COUNT:
            return False
        if len(views) <= 3:
            # So few pairs may all be wrong alike, and have few orders.
            suspects = list(range(len(views)))
        orders = list(_iter_orders(suspects, len(views)))
        if not orders:
            return False
        # The errors of the (view, camera, view, camera) pairs that the orders need.
        order_pairs = [
            [(a, order[a], b, order[b]) for a, b in itertools.combinations(range(len(views)), 2)]
            for order in orders
        ]
        pairs = sorted(set(itertools.chain(*order_pairs)))
        ends = sorted({end for pair in pairs for end in (pair[:2], pair[2:])})
        indices = {end: index for index, end in enumerate(ends)}
        frames = self._frames[:: 1 + len(pairs) // 1000]
        arrays = [views[v]._replace(camera=views[c].camera).select_frames(frames) for v, c in ends]
        cells = self._measure_errors(arrays, [(indices[p[:2]], indices[p[2:]], 0) for p in pairs])
        errors = dict(zip(pairs, _summarise_errors(cells), strict=True))

        # An order is accepted if each view that it moves agrees with most others, far better.
        current_errors, scored = compute_median(self.agreement.errors), []
        upper = np.triu_indices(len(views), 1)
        for order, needed in zip(orders, order_pairs, strict=True):
            matrix = np.full((len(views), len(views)), np.nan)
            matrix[upper] = matrix.T[upper] = [errors[pair] for pair in needed]
            moved = [view for view, camera in enumerate(order) if view != camera]
            new_errors = compute_median(matrix[:, moved])
            min_errors = (2 * self._margin * new_errors).clip(min=self.agreement.harmless_error)
            is_better = min_errors < current_errors[moved]
            if is_better.all() and new_errors.max() <= self.agreement.max_error:
                scored.append((float(new_errors.max()), moved, order))
        if not scored:
            return False
        max_error = 1.5 * min(error for error, _, _ in scored) + 1e-3 * self.agreement.max_error
        options = sorted(
            (len(moved), moved, order) for error, moved, order in scored if error <= max_error
        )
        (count, moved, order), *others = options
        if others and others[0][0] == count:
            names = ", ".join(views[index].source for index in suspects)
            raise ValueError(
                f"{names} do not fit their cameras, and several other orders fit equally well: "
                "some of them are swapped"
            )
        for index, view, other in [(index, views[index], views[order[index]]) for index in moved]:
            problem = (
                f"{view.source} is swapped: it fits camera {other.camera_name!r} and not "
                f"{view.camera_name!r}, so it is used with {other.camera_name!r}"
            )
            views[index] = view.add_problem(
                problem, camera=other.camera, camera_name=other.camera_name
            )
        return True

    def _correct_delays(self) -> None:
        """Shift the view that gains most until none gains, then make most views have no delay."""
        views, interval = self._views, self._recording.frame_interval
        if self._recording.frames.dtype.kind != "i" or len(self._frames) < _MIN_DELAY_FRAME_COUNT:
            return
        frame_count = len(self._recording.frames)
        max_delay, duration = min(_MAX_DELAY, frame_count // 2), frame_count * interval
        delays = [delay * interval for delay in range(-max_delay, max_delay + 1) if delay]
        row_count = sum(int(np.diff(v.select_frames(self._frames).frame_rows).sum()) for v in views)
        probe_cost = 2 * max(row_count, 1) * min(len(views) - 1, _MAX_PARTNER_COUNT)
        max_probe = max(1, _PROBE_BUDGET // probe_cost, frame_count // _FRAMES_PER_PROBE)
        probes = [delay for delay in delays if abs(delay) <= max_probe * interval]
        for _ in views if delays else ():
            suspects = self.agreement.find_suspects()
            near = [self._test_delay(index, probes, self._frames) for index in range(len(views))]
            tests = [
                self._search_delay(index, delays)
                for index, test in enumerate(near)
                if index in suspects or test.significance > _MIN_SEARCH_SIGNIFICANCE
            ]
            tests = [test for test in tests if test.is_accepted(self.agreement, duration)]
            if not tests:
                break
            best = max(tests, key=lambda test: test.gain)
            views[best.view] = views[best.view]._replace(delay=views[best.view].delay + best.delay)
            self.agreement = self._measure_agreement()
        found = [view.delay for view in views]
        common_delay = max(found, key=found.count)
        for index, view in enumerate(views):
            views[index] = view = view._replace(delay=view.delay - common_delay)
            if delay := view.delay:
                views[index] = view.add_problem(
                    f"camera {view.camera_name!r} ({view.source}) is {abs(delay)} "
                    f"frame{'s' * (abs(delay) > 1)} {'late' if delay > 0 else 'early'}: "
                    f"its frame t {'+' if delay > 0 else '-'} {abs(delay)} is used for frame t"
                )

    def _search_delay(self, index: int, delays: list[int]) -> _DelayTest:
        """Find the best of `delays` on a few frames, and test those next to it on many."""
        coarse = self._test_delay(index, delays, self._frames)
        nearest = sorted(delays, key=lambda delay: abs(delay - coarse.delay))[:_REFINED_DELAY_COUNT]
        test = self._test_delay(index, nearest, self._recording.sample_frames(_DELAY_FRAME_COUNT))
        # A minimum at the end of the range is a trend, as an animal's slow drift gives.
        return _DelayTest(index) if test.delay in (delays[0], delays[-1]) else test

    def _test_delay(self, index: int, delays: Sequence[int], frames: Integers) -> _DelayTest:
        """Return the best of the additional `delays` of one view."""
        others = [other for other in np.argsort(self.agreement.errors[index]) if other != index]
        arrays = [self._views[other].select_frames(frames) for other in others[:_MAX_PARTNER_COUNT]]
        partner_count = len(arrays)
        arrays += [self._views[index].select_frames(frames + delay) for delay in (0, *delays)]
        pairs = itertools.product(range(partner_count, len(arrays)), range(partner_count), [0])
        cells = self._measure_errors(arrays, list(pairs))
        errors = cells.reshape(-1, partner_count, *cells.shape[1:])
        return _DelayTest.from_errors(index, delays, errors, self.agreement)

    def _compare_pair_errors(self) -> list[tuple[float, float, int]]:
        """Return each view's error with most others, their own error, and its index."""
        errors, comparisons = self.agreement.errors, []
        for index, row in enumerate(errors):
            own = np.sort(row[row >= 0])
            others = np.delete(np.delete(errors, index, 0), index, 1)
            if len(own) > 1 and (others >= 0).any():
                reference = np.quantile(others[others >= 0], 0.5, method="lower")
                comparisons.append((float(own[(len(own) - 1) // 2]), float(reference), index))
        return comparisons

    def _exclude_worst_view(self, comparisons: list[tuple[float, float, int]]) -> bool:
        """Take `comparisons` as `_compare_pair_errors` gives them. Return if a view was dropped."""
        outliers = [
            (error, reference, index)
            for error, reference, index in comparisons
            if error
            > max(self._margin * _MAX_ERROR_RATIO * reference, self.agreement.harmless_error)
        ]
        if not outliers:
            return False
        error, reference, index = max(outliers)
        view, is_excluded = (
            self._views[index],
            not error <= _EXCLUDED_FRACTION * self.agreement.chance_error,
        )
        action = "is not used" if is_excluded else "gets less weight"
        if is_excluded or not any("miscalibrated" in problem for problem in view.problems):
            self._views[index] = view.add_problem(
                f"camera {view.camera_name!r} ({view.source}) is miscalibrated, or of another "
                f"recording: it and the others are {_format_error(error)}, and they are "
                f"{reference:.3g} px apart. It {action}",
                is_used=not is_excluded,
            )
        if is_excluded:
            self.agreement = self._measure_agreement()
        return is_excluded


class _DelayTest(NamedTuple):
    """The effect of the best delay of one view on its errors."""

    view: int
    delay: int = 0
    gain: float = 0
    """The mean reduction of the log error."""
    significance: float = 0
    """That mean in standard errors, with each frame as one sample."""
    error_ratio: float = np.inf
    """The error with the best partner, as a multiple of that with no delay."""
    error: float = np.inf
    """The error with the best partner, in pixels."""

    @classmethod
    def from_errors(
        cls, view: int, delays: Sequence[int], errors: Floats, agreement: Agreement
    ) -> _DelayTest:
        """`errors` has shape (1 + delays, partners, frames, joints), and starts with no delay."""
        # A joint's constant error comes from the network or the calibration, and hides the timing.
        max_error = max(10 * agreement.typical_error, agreement.chance_error)
        errors = errors.clip(-max_error, max_error)
        # Each delay is compared with none on the joints that both have.
        paired: Floats = np.array(np.broadcast_arrays(errors[0], errors[1:]))
        paired[:, np.isnan(paired).any(0)] = np.nan
        variations: Floats = abs(paired - compute_median(paired, 3)[:, :, :, None])
        floor = min(agreement.typical_error, float(compute_median(variations[0, 0].ravel())))
        costs: Floats = np.log(variations + max(floor, agreement.typical_error / 10))
        changes: Floats = costs[0] - costs[1]
        counts, sums = (changes == changes).sum((1, 3)), np.nansum(changes, (1, 3))
        gains = sums.sum(1) / counts.sum(1).clip(min=1)
        best = int(gains.argmax())
        frame_sums = sums[best][counts[best] > 0]
        if len(frame_sums) < _MIN_DELAY_FRAME_COUNT or not gains[best] > 0:
            return cls(view)
        significance = frame_sums.sum() / max(frame_sums.std() * np.sqrt(len(frame_sums)), 1e-12)
        before, after = map(_summarise_errors, paired[:, best])
        ratio = float(np.fmin.reduce(after / before.clip(min=1e-12)))
        error = float(np.fmin.reduce(after))
        return cls(view, delays[best], gains[best], significance, ratio, error)

    def is_accepted(self, agreement: Agreement, duration: int) -> bool:
        """Return whether the delay is certain, and leaves the view in agreement with another.

        `duration` is the recording's length, in the units of `delay`.
        """
        relative_delay = self.delay / (duration - abs(self.delay))
        return (
            self.significance > _MIN_DELAY_SIGNIFICANCE
            and self.gain > max(_MIN_DELAY_GAIN, _DRIFT_PENALTY * relative_delay**2)
            and self.error_ratio < 1
            and self.error <= agreement.max_error
        )


def _summarise_errors(cells: Floats) -> Floats:
    """Return the standard deviation of each pair's (pairs, frames, joints) errors, or NaN."""
    cells = np.abs(cells.reshape(len(cells), -1))
    (quantile,) = compute_quantiles(cells, [_ERROR_QUANTILE], 1)
    return np.where(
        (cells >= 0).sum(1) >= _MIN_SAMPLE_COUNT, quantile / _ERROR_QUANTILE_STDS, np.nan
    )


def _iter_orders(suspects: list[int], view_count: int) -> Iterator[list[int]]:
    """Yield the camera of each view, for the other orders of the `suspects`."""
    size = len(suspects) if len(suspects) <= _MAX_PERMUTED_COUNT else 2
    for group in itertools.combinations(suspects, size):
        for permutation in itertools.islice(itertools.permutations(group), 1, None):
            cameras = dict(zip(group, permutation, strict=True))
            yield [cameras.get(view, view) for view in range(view_count)]


def _format_error(error: float) -> str:
    return f"{error:.3g} px apart" if error < np.inf else "looking along rays that do not meet"
