"""Generate separate training and test runs of a scene, and print tables."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benches.cues import alignment
from orthofuse import cues
from tests.support import warehouse
from tests.support.cue_scenes import Problem, fit_model

SCENES = [*alignment.SCENES, *warehouse.SCENES]
MAX_ITERATIONS = 30
FOLD_COUNT = 3

type Trial = tuple[Problem, cues.Model]


def create_parser(description: str | None, scenes: Sequence[str]) -> argparse.ArgumentParser:
    """Return a parser of the options that the benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=scenes)
    parser.add_argument("--images", type=Path, help="a directory of photographs to use instead")
    parser.add_argument(
        "--blur", type=float, default=alignment.BLUR_SIGMA, help="of images, in pixels"
    )
    parser.add_argument("--train", type=int, default=300, help="runs to fit on")
    parser.add_argument("--test", type=int, default=600, help="runs to measure")
    parser.add_argument("--seed", type=int, default=1)
    return parser


def generate_folds(
    scene: str, args: argparse.Namespace
) -> Iterator[tuple[list[Problem], list[Problem]]]:
    """Yield training and test runs, which share no photograph and no warehouse.

    Photographs differ much in difficulty, so each third of them is the test set of one fold.
    """
    rng = np.random.default_rng([args.seed, SCENES.index(scene)])
    if scene in warehouse.SCENES:
        generate = partial(warehouse.generate_problem, warehouse.SCENES[scene], rng)
        yield [generate() for _ in range(args.train)], [generate() for _ in range(args.test)]
        return
    images = alignment.load_photographs(args.images)
    generate = partial(
        alignment.generate_problem, scene=alignment.SCENES[scene], rng=rng, blur=args.blur
    )
    for fold in range(FOLD_COUNT):
        train_images = [image for index, image in enumerate(images) if index % FOLD_COUNT != fold]
        train = [generate(train_images) for _ in range(args.train)]
        yield train, [generate(images[fold::FOLD_COUNT]) for _ in range(args.test // FOLD_COUNT)]


def generate_trials(scene: str, args: argparse.Namespace, *, use_truth: bool = True) -> list[Trial]:
    """Return the test runs, each with a model that was not fitted on its photograph."""
    pairs: list[Trial] = []
    for train, test in generate_folds(scene, args):
        model = fit_model(train, use_truth=use_truth)
        pairs += [(problem, model) for problem in test]
    return pairs


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown, a row at a time."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()
