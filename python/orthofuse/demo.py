"""A built-in example: ``python -m orthofuse.demo [PLOT_PATH]``."""

import argparse
from pathlib import Path

import numpy as np

from orthofuse._core import Estimate
from orthofuse.check import verify
from orthofuse.fusion.objectives import Consensus, Mixture, Posterior
from orthofuse.fusion.single import fuse

# Positions and noise are in pixels of a 320 x 240 image.
TARGET = np.array([210.0, 120.0])
DISTRACTOR = np.array([70.0, 190.0])
_NOISE = [(-1.6, 0.7), (1.2, 1.5), (0.3, -1.8), (1.9, -0.4)]


def generate_part_matches() -> list[Estimate]:
    """Return six parts' estimates of an object's centre, each with 40 scored matches.

    Four parts observe the object, with a pixel or two of noise, and two are occluded. A pattern in
    the background gives three of them weak matches that agree more tightly than the true ones.
    """
    rng = np.random.default_rng(7)
    parts = []
    for index, name in enumerate(["left eye", "right eye", "nose", "brow", "mouth", "chin"]):
        modes = rng.uniform([0, 0], [320, 240], (40, 2))
        weights = 10 ** rng.uniform(-2.5, -0.5, 40)
        if index < 4:
            modes[0], weights[0] = TARGET + _NOISE[index], rng.uniform(0.3, 0.9)
        if index >= 3:
            modes[1], weights[1] = DISTRACTOR + rng.uniform(-0.3, 0.3, 2), 0.02
        parts.append(Estimate(modes, ["x", "y"], weights, name))
    return parts


def main(argv: list[str] | None = None) -> None:
    """Fuse the example under several objectives, and save a plot of the Mixture result."""
    parser = argparse.ArgumentParser(description="Fuse a built-in example.")
    parser.add_argument("plot_path", nargs="?", type=Path, help="the output file of a plot")
    plot_path = parser.parse_args(argv).plot_path

    parts = generate_part_matches()
    print("Six parts have 40 scored matches each, and two of the parts are occluded.")
    print("The object is at ({:.0f}, {:.0f}).\n".format(*TARGET))
    print(f"{'objective':<14}{'x':>7}{'y':>7}{'radius':>8}{'inliers':>9}{'error':>8}  status")
    results = {
        "max": fuse(parts, "max"),
        "median": fuse(parts, "median"),
        "Consensus(3)": fuse(parts, Consensus(3)),
        "Posterior(2)": fuse(parts, Posterior(2)),
        "Mixture(2)": fuse(parts, Mixture(2)),
    }
    for name, result in results.items():
        verify(parts, result)
        x, y = result.x
        error = np.abs(result.x - TARGET).max()
        print(
            f"{name:<14}{x:7.1f}{y:7.1f}{result.radius:8.2f}{result.inliers.sum():9}{error:8.1f}"
            f"  {result.status}"
        )
    print(
        "\nmax must include the occluded parts, and median selects the closest three at any score."
    )

    if plot_path:
        from orthofuse.plot import save_plot

        plot_path.parent.mkdir(parents=True, exist_ok=True)
        save_plot(plot_path, parts, results["Mixture(2)"], title="Mixture(2)")
        print(f"Saved {plot_path}")


if __name__ == "__main__":
    main()
