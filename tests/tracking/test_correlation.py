"""Normalised cross-correlation against NumPy's weighted covariance."""

import numpy as np
import pytest

from orthofuse.tracking.correlation import correlate_patches, match_template, standardise_patches


def compute_correlation(first, second, weights):
    weights = np.broadcast_to(1.0 if weights is None else weights, first.shape)
    covariance = np.cov(first.ravel(), second.ravel(), aweights=weights.ravel())
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("image_count", "channel_count"), [(1, 3), (2, 1), (2, 3)])
def test_sliding_correlation_equals_direct_evaluation(image_count, channel_count, is_weighted):
    rng = np.random.default_rng(0)
    images = rng.random((image_count, channel_count, 11, 13), np.float32)
    templates = rng.random((2, channel_count, 4, 5), np.float32)
    weights = rng.random((4, 5), np.float32) if is_weighted else None
    scores = match_template(images, standardise_patches(templates, weights), 1e-9, weights)
    assert scores.shape == (2, 8, 9)
    for (index, row, column), score in np.ndenumerate(scores):
        patch = images[index % image_count, :, row : row + 4, column : column + 5]
        expected = compute_correlation(patch, templates[index], weights)
        assert score == pytest.approx(expected, abs=1e-4)


def test_constant_images_and_templates_score_zero():
    texture = np.random.default_rng(0).random((1, 1, 8, 8), np.float32)
    for image, template in ((np.ones_like(texture), texture), (texture, np.ones_like(texture))):
        scores = match_template(image, standardise_patches(template[..., :4, :4]), 1e-5)
        assert np.abs(scores).max() < 1e-3


def test_aligned_correlation_is_computed_per_region():
    first = np.array([[1.0, -1, 2, 0], [0, 1, 0, -2]])
    second = first * [3, 3, -1, -1]
    weights = np.array([[1.0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]])
    assert correlate_patches(first, second, weights) == pytest.approx([1, -1, 0], abs=1e-5)
    assert correlate_patches(first[0], second[0], np.ones(4)) == pytest.approx(2 / 132**0.5)
