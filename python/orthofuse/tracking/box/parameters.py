"""The tuning constants of the box tracker."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Parameters:
    """Lengths are in cells. A score is in standard deviations of a response; clutter reaches 4."""

    # Cells along the side of a square target, which makes the cost independent of its size.
    target_cells: int = 12
    # From the box to the edge of the window: more than a target's side, to allow fast motion.
    window_margin: int = 14
    # The window's weight falls to 0 over this distance from its edge.
    window_taper: float = 12
    # A box that is smaller (in pixels) or more elongated is tracked with its surroundings.
    min_side_pixels: int = 12
    max_aspect_ratio: int = 5
    # Extents of the whole target's filter and of all parts, relative to the box. The parts include
    # the outline, which gives the size more reliably than a surface that may rotate.
    whole_extent: float = 1.1
    parts_extent: float = 1.3
    # Side of a part relative to the extent of all parts, so that adjacent parts overlap by half.
    part_fraction: float = 0.5
    # The negative log weight of a cell on the ellipse in the box. Corners are often background.
    edge_penalty: float = 0.35

    # Standard deviation of the desired response: the narrowest that a sub-cell fit resolves.
    response_sigma: float = 0.75
    # Gain of the intensity and hue channels, relative to the gradient channels.
    colour_gain: float = 1.0
    # Regulariser of the whitening, relative to the mean power of a window.
    power_floor: float = 1.0
    # Full steps of steepest descent on the first frame.
    initial_step_count: int = 8
    # Per frame, the fractions of a full step. Parts learn slowly, which limits drift of the size.
    whole_rate: float = 0.04
    part_rate: float = 0.02
    # The rates start about three times as high, and reach those values within this many frames.
    warmup_frames: int = 15
    # The fraction of a filter that is discarded, per unit of rate.
    decay_ratio: float = 0.2
    # The fraction of a full step on the first frame, which each filter takes every 18 frames.
    replay_rate: float = 0.15
    # Frames between training steps of the whole target's filter. One part is trained per frame.
    whole_interval: int = 2

    # Per frame: the colour histograms average about 50 frames, and the mean scores about 30.
    colour_rate: float = 0.02
    score_rate: float = 0.03
    # A cell is learnt in full above this foreground probability, and by the minimum weight at 0.
    foreground_probability: float = 0.6
    min_cell_weight: float = 0.1
    # Exponent of the foreground probability in a peak's weight. The filters use colour too.
    colour_exponent: float = 0.5

    # Peaks per part, and their minimum score, which is below the clutter level.
    max_candidates: int = 4
    min_candidate_score: float = 1.5
    # Standard deviation of the motion prior on a peak's shift, and its weight for a far jump.
    motion_sigma: float = 6
    jump_weight: float = 0.3
    # Weight in the fusion of a part that is as reliable as the whole target, which has weight 1.
    part_weight: float = 0.25
    # The spread of correct peaks.
    fusion_sigma: float = 0.7
    # Bounds the time of one fusion. Nine estimates of four modes need far fewer nodes.
    node_limit: int = 100_000
    # A part is visible above this score, and above this fraction of its mean score.
    min_visible_score: float = 3.0
    min_visible_ratio: float = 0.5
    # A part that is not visible is learnt at up to this weight if its colours are the target's.
    deformed_part_weight: float = 0.5

    # The confidence, from 0 to 1, that the colours alone give to a target that has deformed.
    colour_confidence: float = 0.4
    # Confidence that is required to continue, and to resume after a loss.
    min_tracking_confidence: float = 0.25
    min_resume_confidence: float = 0.55
    # The requirement rises by this much for a jump, and for each frame since the loss.
    resume_increment: float = 0.1
    # Below this confidence, learning slows, and other placements are tested.
    full_confidence: float = 0.75
    search_confidence: float = 0.55
    # By how much another placement must raise the confidence to replace the detection.
    confidence_margin: float = 0.2
    # Above this shift, the window's taper biases a peak, so the window is centred on it.
    max_shift: float = 4
    # The match quality, from 0 to 1, that confirms a jump of each distance. It is interpolated.
    jump_distances: tuple[float, float] = (4, 18)
    jump_qualities: tuple[float, float] = (0.25, 0.55)
    # The parts follow only slow deformation. Below this match quality, one step of angle in radians
    # or of log scale is tested per frame, and accepted if it raises the quality by the margin.
    step_quality: float = 0.55
    rotation_step: float = 0.3
    scale_step: float = 0.15
    step_margin: float = 0.15
    # Match quality above which a frame may become the redetector's template.
    template_quality: float = 0.85
    # Minimum number of frames between updates of the redetector, which copies a frame, and
    # between searches with it while the target is not lost.
    search_interval: int = 4

    # Standard deviations of the change per frame of log scale, log aspect and angle in radians.
    deformation_stds: tuple[float, float, float] = (0.012, 0.008, 0.012)
    # The prior mean of those changes, as fractions of the way back to the initial aspect and angle.
    aspect_reversion: float = 0.015
    angle_reversion: float = 0.04
    max_drift_angle: float = 0.5
    # Lower limit on the standard deviation of a part's shift about the fitted motion.
    min_shift_std: float = 0.15
    # Decay and gain per frame of the predicted deformation. Without it, the size would lag a
    # steady zoom, and the filters would absorb the lag.
    deformation_decay: float = 0.8
    deformation_gain: float = 0.15
    # Fraction of the last displacement that is predicted for the next frame.
    momentum: float = 0.5
