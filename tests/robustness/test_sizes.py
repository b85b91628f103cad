"""Size limits and peak memory, each in a child process under a cap on its address space."""

import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory accounting")

PRELUDE = """
import pathlib, re, resource, signal
import numpy as np, orthofuse as of

def read_megabytes(field):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.search(field + r":\\s*(\\d+)", status)[1]) / 1000

rng = np.random.default_rng(0)
estimates = [of.Estimate([[0.0]])]
resource.setrlimit(resource.RLIMIT_AS, (int(read_megabytes("VmSize") * 1e6 + 3e9),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
"""

OVERSIZED_CALLS = {
    "of.Estimate(np.broadcast_to(0.0, (10**11, 2)))": "limit",
    "of.Estimate([[0.0]], weights=np.broadcast_to(1, 10**11))": "limit",
    "of.Estimate([[0.0]], [10**12])": "index",
    "of.Estimate([[0.0]], range(10**12))": "index",
    "of.Estimate(np.empty((0, 10**12)))": "index",
    "of.fuse([of.Estimate(np.zeros((10**6, 1)))] * 1001, 'max')": "limit",
    "of.fuse(estimates, 'max', scale=range(1, 10**12))": "scale.*1 coordinate",
    "of.fuse(estimates, of.Quorum(10**30))": "(?i)quorum",
    "of.fuse_batch(np.broadcast_to(0.0, (1, 2, 10**11, 2)), 'max')": "limit",
    "of.fuse_batch(np.broadcast_to(0.0, (1, 10**11, 1, 1)), 'max')": "limit",
    "of.fuse_batch(np.broadcast_to(0.0, (10**12, 2, 2, 2)), 'max')": "MemoryError",
}


def run_script(script):
    child = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout.splitlines()


def test_oversized_input_raises_before_it_is_copied():
    *messages, peak_megabytes = run_script(f"""
for call in {list(OVERSIZED_CALLS)}:
    try:
        print("returned", type(eval(call)))
    except (ValueError, MemoryError) as error:
        print(type(error).__name__, error)
print(read_megabytes("VmHWM"))
""")
    for (call, message_pattern), message in zip(OVERSIZED_CALLS.items(), messages, strict=True):
        assert re.search(message_pattern, message), call
    assert float(peak_megabytes) < 400


# Each call needs more than the 200 MB that remain after its setup.
LARGE_MODES = "estimates = [of.Estimate(rng.random((1_500_000, 2)))] * 8"
LARGE_INDEX = "estimates = [of.Estimate(np.arange(50.0)[:, None], [999_999])] * 2"
FAILING_ALLOCATIONS = {
    "batch result": ("", "of.fuse_batch(np.ones((2000, 2, 1, 1)), 'max', [[0], [99_999]])"),
    "batch frame": ("modes = rng.random((2, 2, 5_000_000, 1))", "of.fuse_batch(modes, 'max')"),
    "batch sources": ("", "of.fuse_batch(np.empty((0, 500, 0, 500_000)), 'max')"),
    "one estimate": ("modes = np.zeros((40_000_000, 1))", "of.Estimate(modes)"),
    "many estimates": ("modes = np.zeros((1000, 1))", "[of.Estimate(modes) for _ in range(10**6)]"),
    "modes attribute": (LARGE_MODES, "[estimates[0].modes for _ in range(100)]"),
    "long list": ("import itertools", "of.fuse(itertools.repeat(estimates[0], 10**9), 'max')"),
    "search": (LARGE_MODES, "of.fuse(estimates, of.Mixture(1))"),
    "reference search": (LARGE_MODES, "of.algorithm1(estimates)"),
    "large index": (LARGE_INDEX, "[of.fuse(estimates, 'max') for _ in range(100)]"),
    "top-k": (
        "estimates = [of.Estimate(np.arange(500.0)[:, None], [99_999])] * 2",
        "of.fuse_top(estimates, 'max', 500, 1)",
    ),
    "verify": (
        f"{LARGE_MODES}; result = of.fuse([of.Estimate([[0, 0]])] * 8, 'max')",
        "of.verify(estimates, result)",
    ),
}


@pytest.mark.parametrize("name", FAILING_ALLOCATIONS)
def test_a_failed_allocation_raises_memory_error(name, monkeypatch):
    # By default, the allocator reserves address space a gigabyte at a time, before the cap is set.
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "32MiB")
    setup, call = FAILING_ALLOCATIONS[name]
    lines = run_script(f"""
{setup}
resource.setrlimit(resource.RLIMIT_AS, (int(read_megabytes("VmSize") * 1.024e6 + 2e8),) * 2)
try:
    {call}
except MemoryError:
    print("MemoryError")
print(of.fuse([of.Estimate([[1.0]])], "max").x)
""")
    assert lines == ["MemoryError", "[1.]"]


@pytest.mark.parametrize(
    ("modes", "objective"),
    [("rng.random((100, 1000, 4))", "'mean'"), ("rng.normal(0, 2, (47, 100, 8))", "of.Mixture(1)")],
    ids=["long chain", "sliding windows"],
)
def test_an_intractable_search_stays_within_its_memory_limit(modes, objective):
    """The interrupt is timed in CPU time, which is independent of the load on the machine."""
    (excess_megabytes,) = run_script(f"""
modes = {modes}
before = read_megabytes("VmRSS")
estimates = [of.Estimate(y, 2 * i + np.arange(y.shape[1])) for i, y in enumerate(modes)]
signal.signal(signal.SIGPROF, signal.default_int_handler)
signal.setitimer(signal.ITIMER_PROF, 3)
try:
    of.fuse(estimates, {objective}, time_limit=1e6)
except KeyboardInterrupt:
    pass
signal.setitimer(signal.ITIMER_PROF, 0)
print(read_megabytes("VmHWM") - before - 10 * modes.nbytes / 1e6)
""")
    assert float(excess_megabytes) < 100
