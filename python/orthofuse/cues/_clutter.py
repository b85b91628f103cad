"""The two ways to set how readily a reading is taken for clutter."""

from functools import lru_cache

from scipy.special import chdtri

from orthofuse.cues._validation import check_positive

# The probability that a true mode is accepted. For two components it equals the default
# background of `MaxMixture`.
DEFAULT_GATE = 0.999


def check_clutter(clutter_density: float | None, gate: float) -> None:
    """Raise unless `clutter_density` is None or finite and at least 0, and `gate` is in (0, 1)."""
    if clutter_density is not None:
        check_positive(clutter_density, "clutter_density", allow_zero=True)
        if clutter_density == float("inf"):
            raise ValueError("clutter_density must be finite, got inf")
    check_positive(gate, "gate")
    if gate >= 1:
        raise ValueError(
            f"gate must be a probability below 1, got {gate!r}: clutter_density=0 rejects nothing"
        )


@lru_cache(maxsize=64)
def compute_gate_distance(gate: float, component_count: int) -> float:
    """Return the squared Mahalanobis distance that has the probability `gate`."""
    return float(chdtri(component_count, 1 - gate))
