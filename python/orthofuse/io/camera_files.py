"""Match files to cameras by the names in their paths."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

# Runs of digits and words, which also end at a capital: cam01, topL, CamA, backDLC.
_TOKEN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
# What may precede a camera's number or letter. The calibration and the files often differ in it.
_CAMERA_WORDS = ("cam", "camera", "view")
# DeepLabCut appends its network's name, which has numbers and words of its own, to the video's.
_SCORER_SUFFIX = re.compile(r"(?:DLC|DeepCut)_.*")


class FileMatch(NamedTuple):
    """A file, the index of its camera, and the evidence for that."""

    path: str
    camera: int
    reason: str


def match_files(arguments: Sequence[str], names: Sequence[str]) -> list[FileMatch]:
    """Return the camera of each file.

    Parameters
    ----------
    arguments : sequence of str
        Each is ``NAME=PATH``, or a path in which one camera's name occurs as whole words, in any
        case. The last component that tells the files apart is used.
    names : sequence of str
        The cameras' names.

    Raises
    ------
    ValueError
        If a path has the name of no camera or of several, or ``NAME`` is not a camera's.
    """
    explicit = [_split_argument(argument, names) for argument in arguments]
    paths = [path for path, match in zip(arguments, explicit, strict=True) if not match]
    components = {path: list(_iter_matching_components(path, names)) for path in paths}
    # A component that all files share, such as the directory `top`, says nothing about a camera.
    counts = Counter(text for found in components.values() for text in dict(found))
    shared = {text for text, count in counts.items() if count == len(components) > 1}
    matches = []
    for argument, match in zip(arguments, explicit, strict=True):
        if not match:
            found = [entry for entry in components[argument] if entry[0] not in shared]
            match = _select_match(argument, found, names)
        matches.append(match)
    return matches


def _split_argument(argument: str, names: Sequence[str]) -> FileMatch | None:
    for camera, name in enumerate(names):
        if argument.startswith(f"{name}="):
            return FileMatch(argument.removeprefix(f"{name}="), camera, "as given")
    name, _, path = argument.partition("=")
    if path and Path(path).exists() and not Path(argument).exists():
        listed = ", ".join(map(repr, names))
        raise ValueError(f"{argument}: no camera is named {name!r}. The cameras are {listed}")
    return None


def _select_match(
    path: str, components: list[tuple[str, list[int]]], names: Sequence[str]
) -> FileMatch:
    advice = f"Write NAME={path}, with one of {', '.join(map(repr, names))} for NAME"
    if not components:
        raise ValueError(f"{path}: found no camera's name in the path. {advice}")
    # A directory may settle a file name that has several names, but must not contradict it.
    cameras = set(components[0][1]).intersection(*(found for _, found in components[1:]))
    if len(cameras) != 1:
        found = sorted({camera for _, found in components for camera in found})
        listed = " and ".join(repr(names[camera]) for camera in found)
        raise ValueError(f"{path}: the path has the names of cameras {listed}. {advice}")
    return FileMatch(path, cameras.pop(), f"named in {components[0][0]!r}")


def _iter_matching_components(path: str, names: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """Yield each component of `path` that has names of cameras, last first, with those cameras."""
    patterns = _build_patterns(names)
    for component in reversed(PurePath(os.path.normpath(path)).parts):
        # The 5 of .h5 and the 4 of .mp4 are not the numbers of cameras.
        stem = re.sub(r"\.(?:h5|hdf5|mp4)\b", "", _SCORER_SUFFIX.sub("", component))
        tokens = _split_tokens(stem)
        spans = [
            (start, start + len(pattern), camera)
            for camera, pattern in enumerate(patterns)
            for start in range(len(tokens))
            if pattern and tokens[start : start + len(pattern)] == pattern
        ]
        # `top` within `topL` is no match. A bare number or letter yields to one after `cam`.
        spans = [s for s in spans if not any(_contains_span(other, s) for other in spans)]
        spans = [s for s in spans if tokens[s[0] - 1 : s[0]] == ["cam"]] or spans
        if spans:
            yield component, sorted({camera for *_, camera in spans})


def _build_patterns(names: Sequence[str]) -> list[list[str]]:
    """Return the tokens of each name, without those that all have around ``cam`` and its number.

    Pose2Sim names a camera after its directory of calibration images, such as ``int_cam01_img``.
    """
    patterns = list(map(_split_tokens, names))
    if len(patterns) > 1 and "cam" in patterns[0]:
        start = patterns[0].index("cam")
        if len({(*tokens[: start + 1], "", *tokens[start + 2 :]) for tokens in patterns}) == 1:
            return [tokens[start : start + 2] for tokens in patterns]
    return patterns


def _contains_span(outer: tuple[int, int, int], inner: tuple[int, int, int]) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1] and outer[:2] != inner[:2]


def _split_tokens(text: str) -> list[str]:
    """Return the words in lower case and the numbers without leading zeros."""
    tokens = []
    for token in map(str.casefold, _TOKEN.findall(text)):
        if token in _CAMERA_WORDS:
            tokens.append("cam")
        elif re.fullmatch("cam[a-z]", token):
            tokens += ["cam", token[-1]]
        else:
            tokens.append(token.lstrip("0") or "0")
    return tokens
