"""The subject's feature templates, and an estimate of which features are occluded."""

import numpy as np

from orthofuse.tracking.correlation import standardise_patches
from orthofuse.tracking.face.geometry import Array
from orthofuse.tracking.face.patches import PatchSamples

# The weight of a new frame in the running average, which follows lighting and expression.
_LEARNING_RATE = 0.1
# The weight of the first frame in a template, which prevents drift.
_INITIAL_WEIGHT = 0.5
# The correlations at which a feature's reliability is 0 and 1.
_OCCLUDED_CORRELATION, _VISIBLE_CORRELATION = 0.3, 0.7
#: Added to a reliability that is used as a weight, so that an occluded feature can recover.
MIN_RELIABILITY = 0.05
# The confidence averages this many features, the best third, since the rest may be occluded.
_CONFIDENCE_FEATURE_COUNT = 7


class AppearanceModel:
    """Templates that blend the first frame's patches with a running average.

    Attributes
    ----------
    initial_templates, templates : (k, PATCH_SIZE, PATCH_SIZE) arrays
        Standardised.
    reliabilities : (k,) array
        From 0 for an occluded feature to 1 for one that matches its template.
    """

    def __init__(self, samples: PatchSamples) -> None:
        self.initial_templates = self.templates = standardise_patches(samples.images)
        self._initial_gradients = _compute_gradient_descriptors(samples.images)
        self._running_average = self.templates.copy()
        self.reliabilities = np.ones(len(self.templates))

    def compute_confidence(self, samples: PatchSamples) -> float:
        """Return the mean gradient correlation of the best features with the first frame.

        The running average is not used, since it would match anything tracked for long enough.
        """
        gradients = _compute_gradient_descriptors(samples.images)
        scores = np.vecdot(gradients, self._initial_gradients) * samples.is_visible
        return float(np.sort(scores)[-_CONFIDENCE_FEATURE_COUNT:].mean())

    def update_templates(self, samples: PatchSamples) -> None:
        """Update the reliabilities, and blend in the tracked face's unoccluded patches."""
        patches = standardise_patches(samples.images)
        correlations = np.einsum("kij,kij->k", patches, self.templates) * samples.is_visible
        correlation_range = _VISIBLE_CORRELATION - _OCCLUDED_CORRELATION
        self.reliabilities = ((correlations - _OCCLUDED_CORRELATION) / correlation_range).clip(0, 1)
        rates = _LEARNING_RATE * (MIN_RELIABILITY + self.reliabilities) * samples.is_visible
        self._running_average += rates[:, None, None] * (patches - self._running_average)
        self.templates = standardise_patches(
            _INITIAL_WEIGHT * self.initial_templates + (1 - _INITIAL_WEIGHT) * self._running_average
        )


def _compute_gradient_descriptors(images: Array) -> Array:
    """Return (k, n) unit vectors. Both axes have equal weight, so one edge cannot match an eye."""
    gradients = [standardise_patches(np.diff(images, axis=axis)) for axis in (1, 2)]
    return np.asarray(np.hstack([g.reshape(len(images), -1) for g in gradients]) / 2**0.5)
