"""Recognise different spellings of one label."""

import html
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence

_INTEGER = re.compile(r"(?:\+|(-))?0*([0-9]+)(?:[.,]0+)?")
# Terminal colour codes, NUL, the soft hyphen, and zero-width, direction and byte-order marks.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
# Quotes, Markdown emphasis or an HTML element around a whole label, as pasted from a document.
_ENCLOSED = re.compile(r"""(\*\*|[*`'"])(.+)\1|<(\w+)>(.+)</\3>""")
_DASH = re.compile("[\u2010-\u2015\u2212]")
# A separator is significant between digits (1_11, 11_1), and so is a sign (shift-1, cam-).
_IGNORED_SEPARATOR = re.compile(r"(?<!\d)[\s_.]+|[\s_.]+(?![\d\s_.])|(?<=\w)-(?=\s*[^\W\d])")
# Letter case often distinguishes one-letter symbols, and 1.000 may be one thousand.
_AMBIGUOUS_SPELLING = re.compile(r"[^\W\d]|[1-9][0-9]{0,2}[.,]000")


def normalise_label(label: str) -> str:
    """Return a key that ignores letter case, word separators, markup and an integer's format."""
    if integer := _INTEGER.fullmatch(label):
        return "".join(integer.groups(""))
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFKC", html.unescape(label))).casefold()
    if enclosed := _ENCLOSED.fullmatch(visible.strip()):
        visible = enclosed[2] or enclosed[4]
    return _IGNORED_SEPARATOR.sub("", _DASH.sub("-", " ".join(visible.split()))) or label


def merge_spellings(labels: Sequence[str], format_location: Callable[[int], str]) -> list[str]:
    """Replace each label by the first one that has the same `normalise_label` key.

    Parameters
    ----------
    labels : sequence of str
    format_location : callable
        Returns the location of ``labels[index]``, for messages.

    Warns
    -----
    UserWarning
        Once, if a label other than an integer is replaced.

    Raises
    ------
    ValueError
        If two spellings may be different labels, as ``a`` and ``A`` may.
    """
    first_spellings: dict[str, str] = {}
    merged = [first_spellings.setdefault(normalise_label(label), label) for label in labels]
    has_warned = False
    for index, (label, first) in enumerate(zip(labels, merged, strict=True)):
        if label == first:
            continue
        if _AMBIGUOUS_SPELLING.fullmatch(label) or _AMBIGUOUS_SPELLING.fullmatch(first):
            raise ValueError(
                f"{format_location(index)}: {label!r} may or may not be the same as {first!r}: "
                "spell them identically, or rename one"
            )
        if not has_warned and not _INTEGER.fullmatch(label):
            warnings.warn(f"{format_location(index)}: read {label!r} as {first!r}", stacklevel=2)
            has_warned = True
    return merged
