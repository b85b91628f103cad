"""Proposals for a textured target on a plain background."""

import cv2
import numpy as np
import pytest

from orthofuse.tracking.geometry import SamplingGrid
from orthofuse.tracking.inputs import FrameFormat
from orthofuse.tracking.redetection import Proposal, Redetector, iter_proposals

TEXTURE = cv2.blur(np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8), (3, 3))


def render_frame(*corners, side=24):
    frame = np.full((120, 200, 3), 128, np.uint8)
    for x, y in corners:
        frame[y : y + side, x : x + side] = cv2.resize(TEXTURE, (side, side))
    return frame


def create_redetector(reference):
    return Redetector(FrameFormat(reference), reference, SamplingGrid(31.5 + 31.5j, 1, (24, 24)))


def test_moved_target_is_proposed_but_static_distractor_is_not():
    redetector = create_redetector(render_frame((20, 20), (150, 20)))
    frame = render_frame((100, 80), (150, 20))
    proposals = list(redetector.propose_placements(frame, 31.5 + 31.5j, 21))
    assert proposals[0].position == pytest.approx(111.5 + 91.5j, abs=0.75)
    assert all(abs(proposal.position - (161.5 + 31.5j)) > 2 for proposal in proposals)


def test_search_radius_grows_with_lost_frame_count():
    redetector = create_redetector(render_frame((20, 20)))
    frame = render_frame((150, 80))
    assert not list(redetector.propose_placements(frame, 31.5 + 31.5j, 1))
    assert next(redetector.propose_placements(frame, 31.5 + 31.5j, 11)).score > 0.9


def test_even_lost_frame_count_tests_another_scale():
    redetector = create_redetector(render_frame((20, 20)))
    best = next(redetector.propose_placements(render_frame((50, 40), side=32), 31.5 + 31.5j, 4))
    assert best.transform == 1.33
    assert best.position == pytest.approx(65.5 + 55.5j, abs=1)


def test_suppression_covers_every_transform():
    scores = np.full((2, 1, 9), -np.inf)
    scores[1, 0, 2], scores[0, 0, 3], scores[0, 0, 7] = 3, 2, -1
    proposals = iter_proposals(scores, np.arange(9)[None] + 5j, [1, 1j], 2)
    assert list(proposals) == [Proposal(2 + 5j, 1j, 3), Proposal(7 + 5j, 1, -1)]
