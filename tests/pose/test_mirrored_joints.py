"""The pairing of mirrored names."""

import pytest

from orthofuse.pose.mirrored_joints import find_mirrored_joints


@pytest.mark.parametrize(
    "pair",
    [
        ("leftear", "rightear"),
        ("Left Paw", "Right Paw"),
        ("paw_RIGHT", "paw_LEFT"),
        ("wingL", "wingR"),
        ("forelegL1", "forelegR1"),
        ("LHip", "RHip"),
        ("Lear", "Rear"),
        ("l_ankle", "r_ankle"),
        ("FL_paw", "FR_paw"),
        ("left_ear", "Right_Ear"),
    ],
)
def test_mirrored_names_are_paired(pair):
    assert find_mirrored_joints(["tail", *pair]) == [(1, 2)]


def test_other_names_are_not_paired():
    assert (
        find_mirrored_joints(
            ["left_ear", "right_paw", "forelegL1", "forelegR2", "collar", "corlar"]
        )
        == []
    )
