"""Version 1 of the JSON format of `Model`, to and from dictionaries of attributes."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from orthofuse.cues._validation import (
    check_choice,
    check_finite,
    check_positive,
    convert_to_covariance,
    convert_to_vector,
)
from orthofuse.cues.error_model.features import PRIOR_FORECAST_WEIGHTS, PRIOR_SCALE_WEIGHTS

FORMAT = "orthofuse.cues.Model"
VERSION = 1
STARTS = ("one-step", "prior")

# The attribute for each JSON key, in file order. Stored files depend on the keys: never rename one.
MODEL_KEYS = {
    "cues": "cues",
    "metric": "metric",
    "floor": "min_length",
    "tolerance": "tolerance",
    "start": "start",
    "calibration": "calibration",
}
# Likewise for a cue, with the scalar type or array shape. None stands for the state's size.
CUE_KEYS: dict[str, tuple[str, type | tuple[int | None, ...]]] = {
    "A": ("A", (None, None)),
    "tail_share": ("tail_share", float),
    "samples": ("sample_count", int),
    "weights": ("scale_weights", (len(PRIOR_SCALE_WEIGHTS),)),
    "bias": ("bias", (2,)),
    "shape": ("error_root", (None, None)),
    "usual_misfit": ("typical_misfit", float),
    "doubtful_misfit": ("misfit_threshold", float),
    "one_step": ("one_step", bool),
    "linear": ("linear", bool),
    "rows": ("information_root", (-1, None)),
    "forecast": ("forecast_weights", (len(PRIOR_FORECAST_WEIGHTS),)),
    "seconds": ("step_seconds", float),
}
# The errors that `decode_model` raises for JSON of another structure.
MALFORMED_JSON_ERRORS = (
    AttributeError,
    KeyError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)


def encode_model(attributes: Mapping[str, Any], *, allow_nan: bool = False) -> str:
    """Return the JSON text for a model's attributes, whose cues are dictionaries too."""
    content = {key: attributes[attribute] for key, attribute in MODEL_KEYS.items()}
    content["cues"] = {
        name: {key: cue[attribute] for key, (attribute, _) in CUE_KEYS.items()}
        for name, cue in content["cues"].items()
    }
    header = {"format": FORMAT, "version": VERSION}
    return json.dumps(header | content, default=np.ndarray.tolist, allow_nan=allow_nan)


def decode_model(data: bytes) -> dict[str, Any]:
    """Validate JSON from `encode_model`, and return the model's attributes."""
    content = json.loads(data)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError("it was not written by Model.save")
    if content["version"] != VERSION:
        raise ValueError(f"version must be {VERSION} in this release, got {content['version']!r}")
    size = len(content["metric"])
    content["metric"] = convert_to_covariance(content["metric"], "metric", size)[0]
    if not content["metric"].any():
        raise ValueError("metric must not be zero")
    check_choice(content["start"], "start", STARTS)
    for key in ("floor", "tolerance"):
        check_positive(content[key], key)
        check_finite(convert_to_vector(content[key], key), key)
    for key, values in content["calibration"].items():
        factors = content["calibration"][key] = convert_to_vector(values, key)
        if not (factors.size and np.isfinite(factors).all() and factors.min() > 0):
            raise ValueError(
                f"the calibration of {key!r} must list positive, finite factors, got {values}"
            )
    content["cues"] = {name: _decode_cue(cue, size) for name, cue in content["cues"].items()}
    return {attribute: content[key] for key, attribute in MODEL_KEYS.items()}


def _decode_cue(content: dict[str, Any], size: int) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for key, (attribute, kind) in CUE_KEYS.items():
        shape = [length or size for length in kind] if isinstance(kind, tuple) else []
        try:
            array = check_finite(np.array(content[key], np.float64), key).reshape(shape)
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"a cue's {key} is malformed: {error}") from error
        attributes[attribute] = array
        if isinstance(kind, type):
            check_positive(float(array), key, allow_zero=not key.endswith("misfit"))
            attributes[attribute] = kind(array)
    return attributes
