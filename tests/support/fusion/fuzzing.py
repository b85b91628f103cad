"""Fuzzing of calls that may either succeed or reject their input."""

import os
import re

from hypothesis import given

from tests.support.fusion.strategies import configure_examples

# Multiplies the number of examples in every fuzz test.
FUZZ_FACTOR = int(os.environ.get("ORTHOFUSE_FUZZ", 1))
# The only reasons to reject well-formed input: a value, or a ratio of two, is too large or too
# small for float64.
RANGE_ERROR_PATTERN = (
    r"scale.*(overflow|at most)|(period|separation).*(below|at most)"
    r"|sigma.*distance|weights.*at least"
)


def run_fuzz_test(strategy, solve, check, get_error_pattern, *, example_count, min_fraction):
    """Assert that each case is solved or clearly rejected, and that `min_fraction` are solved.

    `solve(case)` returns a result for `check(case, result)`, or raises a ValueError or TypeError
    that matches `get_error_pattern(case)`.
    """
    is_accepted = []

    @configure_examples(example_count * FUZZ_FACTOR)
    @given(strategy)
    def run_case(case):
        try:
            result = solve(case)
        except (ValueError, TypeError) as error:
            # PyO3 names the argument in a note.
            message = "\n".join([str(error), *getattr(error, "__notes__", [])])
            pattern = get_error_pattern(case)
            if not re.search(pattern, message):
                raise AssertionError(f"{message!r} does not match {pattern!r}") from error
            is_accepted.append(False)
        else:
            check(case, result)
            is_accepted.append(True)

    run_case()
    summary = f"{sum(is_accepted)} of {len(is_accepted)} cases were accepted"
    assert sum(is_accepted) >= min_fraction * len(is_accepted), summary
