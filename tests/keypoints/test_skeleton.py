import numpy as np
import pytest

from orthofuse.keypoints.skeleton import Skeleton
from tests.support.quadruped import BONES


def test_bones_may_be_an_array():
    assert Skeleton(np.array(BONES)) == Skeleton(np.array(BONES, object)) == Skeleton(BONES)


def test_path_is_rejected_with_a_suggestion():
    with pytest.raises(TypeError, match=r"use read_skeleton\('bones.csv'\)"):
        Skeleton("bones.csv")
