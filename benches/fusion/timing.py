"""Wall-clock timing for the fusion benchmarks."""

import statistics
import time

# Seconds. A fast call is repeated for this long, so that its median is stable.
_MIN_TOTAL_SECONDS = 0.2


def time_call(function):
    """Return the result of `function()` and the median seconds per call."""
    durations = []
    while sum(durations) < _MIN_TOTAL_SECONDS:
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return result, statistics.median(durations)
