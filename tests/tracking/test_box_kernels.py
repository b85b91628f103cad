"""The box tracker's Rust loops, against NumPy."""

import numpy as np
import pytest

from orthofuse._core import (
    CellColours,
    ColourModel,
    CorrelationFilter,
    Spectrum,
    compute_cell_features,
)


def pool_cells(values):
    """Average the last two axes over cells, with bilinear weights."""
    weights = np.array([1, 3, 5, 7, 7, 5, 3, 1]) / 32
    padded = np.pad(values, [(0, 0), (2, 2), (2, 2)], mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (8, 8), axis=(1, 2))
    return windows[:, ::4, ::4] @ weights @ weights


def compute_reference_features(patch):
    padded = np.pad(patch.astype(float), [(1, 1), (1, 1), (0, 0)], mode="edge")
    gradients = padded[1:-1, 2:] - padded[1:-1, :-2] + 1j * (padded[2:, 1:-1] - padded[:-2, 1:-1])
    gradient = np.take_along_axis(gradients, abs(gradients).argmax(2, keepdims=True), 2)[..., 0]
    cosines = np.cos(np.angle(gradient) - np.arange(16)[:, None, None] * np.pi / 8)
    signed = pool_cells(abs(gradient) * np.interp(cosines, [np.cos(np.pi / 8), 1], [0, 1]) ** 2)
    histograms = np.concatenate([signed, signed[:8] + signed[8:]])
    energies = np.pad(np.square(histograms[16:]).sum(axis=0), 1, mode="edge")
    corners = [np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1:, 1:]]
    norms = np.sqrt(sum(energies[corner] for corner in corners) + 0.004**2)
    histograms = sum(np.minimum(histograms / norms[corner], 0.2) for corner in corners)

    blue, green, red = np.broadcast_to(patch, (*patch.shape[:2], 3)).transpose(2, 0, 1)
    intensity, hue = (blue + green + red) / 3, np.array([red - green, (red + green) / 2 - blue])
    hue = hue / (np.hypot(*hue) + 0.05 + 0.1 * intensity)
    votes = np.concatenate([1 - abs(3 * intensity - np.arange(4)[:, None, None]), hue, -hue])
    return np.concatenate([histograms, pool_cells(votes.clip(min=0))])


@pytest.mark.parametrize("shape", [(4, 4, 1), (12, 20, 3), (24, 48, 1), (8, 68, 3)])
def test_features_equal_the_reference(shape):
    patch = np.random.default_rng(0).random(shape, np.float32)
    expected = compute_reference_features(patch)
    np.testing.assert_allclose(compute_cell_features(patch), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(4, 16, 20), (6, 15, 18)])
def test_training_and_peaks_equal_the_reference(shape):
    rng, (channel_count, rows, columns) = np.random.default_rng(1), shape
    features, gains = rng.random(shape, np.float32), 1 + rng.random(channel_count, np.float32)
    window, support = np.ones((rows, columns), np.float32), np.zeros((rows, columns), np.float32)
    support[4:11, 5:14] = rng.uniform(0.5, 1, (7, 9))
    sample = Spectrum(features, gains, window)
    actual = CorrelationFilter(sample, 0.75)

    x = np.fft.fft2((features - features.mean(axis=(1, 2), keepdims=True)) * gains[:, None, None])
    squared_frequencies = np.fft.fftfreq(rows)[:, None] ** 2 + np.fft.fftfreq(columns) ** 2
    desired = 2 * np.pi * 0.75**2 * np.exp(-2 * (np.pi * 0.75) ** 2 * squared_frequencies)
    powers, h = np.sum(abs(x) ** 2, axis=0), np.zeros_like(x)
    weights = 1 / (powers + 0.5 * powers.mean())
    for _ in range(3):
        actual.train_filter(sample, support, 0.7, 0.1, 0.5)
        h *= 0.9
        errors = (desired - np.sum(x.conj() * h, axis=0)) * weights
        direction = np.fft.fft2(np.fft.ifft2(x * errors).real * support)
        changes = np.sum(x.conj() * direction, axis=0)
        h += 0.7 * np.vdot(changes, errors).real / np.sum(abs(changes) ** 2 * weights) * direction
    response = np.fft.ifft2(np.sum(x * h.conj(), axis=0)).real
    score = response[0, 0] / (response.std() + 1e-4)

    sample.centre_on(-3, 2)
    peaks = actual.find_peaks(sample, window / 2, 0.0, 3)
    assert len(peaks) == 3
    assert peaks[0, :2] == pytest.approx([3, -2], abs=0.1)
    assert peaks[0, 2:] == pytest.approx([score, score / 2], rel=1e-3)


def test_colour_probabilities_follow_the_weighted_histograms():
    patch = np.zeros((4, 12, 3), np.float32)
    patch[:, :4, 0] = patch[:, 8:, 2] = 1
    colours, model = CellColours(patch), ColourModel()
    model.update_histograms(colours, np.float32([[1, 0, 0]]), np.float32([[1, 3, 0]]), (1, 1))
    assert model.compute_probabilities(colours)[0] == pytest.approx([0.8, 0, 1 / 3], abs=1e-3)


@pytest.mark.parametrize("shape", [(0, 4, 1), (6, 4, 1), (4, 4, 2)])
def test_a_patch_of_an_invalid_shape_is_rejected(shape):
    with pytest.raises(ValueError, match="patch must"):
        compute_cell_features(np.zeros(shape, np.float32))
