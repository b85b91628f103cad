from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orthofuse.pose import Detections, Skeleton, fuse_poses
from tests.support.pose_faults import (
    Faults,
    Recording,
    count_errors,
    inject_faults,
    select_top_peaks,
)
from tests.support.quadruped import (
    BONES,
    HIP,
    JOINTS,
    LEFT_ELBOW,
    LEFT_PAW,
    NECK,
    NOSE,
    RIGHT_ELBOW,
    RIGHT_PAW,
    TAIL,
    assert_same_animals,
    get_tracks,
    keep_only,
    set_missing,
    simulate_walk,
    stack_detections,
)

pytestmark = pytest.mark.filterwarnings("error")
ALL = slice(None)


def fuse_layers(*layers, bones=BONES, **options):
    return get_tracks(fuse_poses(stack_detections(*layers), bones, **options))


def mirror_limbs(expected):
    swapped = expected[:, [NOSE, NECK, HIP, TAIL, RIGHT_ELBOW, LEFT_ELBOW, RIGHT_PAW, LEFT_PAW]]
    return set_missing(swapped, ALL, slice(LEFT_ELBOW))


@pytest.mark.parametrize("frames", [1, 2, 3, 4, 7, 120, 2100])
def test_clean_input_is_unchanged(frames):
    expected = simulate_walk(frames)
    assert_array_equal(fuse_layers((expected, 0.9))[0], expected)


def test_choice_indexes_the_input_candidates():
    expected = simulate_walk()
    poses = fuse_poses(
        stack_detections((keep_only(expected + 300, 9, NOSE), 0.99), (expected, 0.7)), BONES
    )
    assert (poses.choice == 1).all()
    assert (poses.scores == 0.7).all()
    assert poses.bone_lengths["neck", "hip"] == pytest.approx(50, abs=0.3)
    assert poses.bone_lengths["nose", "neck"] == pytest.approx(25, abs=0.3)


def test_bone_lengths_alone_reject_a_higher_peak():
    expected = simulate_walk()
    decoy = keep_only(expected - 45, slice(0, None, 5), TAIL)
    assert_array_equal(fuse_layers((expected, 0.6), (decoy, 0.95), continuity=False)[0], expected)


def test_continuity_rejects_a_higher_peak_that_fits_the_bones():
    expected = simulate_walk()
    bent = expected.copy()
    bent[:, TAIL] = expected[:, HIP] + (expected[:, TAIL] - expected[:, HIP]) * np.exp(0.5j)
    layers = (expected, 0.6), (keep_only(bent, slice(50, 54), TAIL), 0.95)
    assert_array_equal(fuse_layers(*layers)[0], expected)
    assert fuse_layers(*layers, continuity=False)[0, 51, TAIL] == bent[51, TAIL]


@pytest.mark.parametrize("span", [slice(40, 41), slice(40, 55), slice(0, 10), ALL])
def test_a_limb_does_not_take_the_other_sides_higher_peaks(span):
    expected = simulate_walk()
    decoys = keep_only(mirror_limbs(expected), span, slice(LEFT_ELBOW, None, 2))
    assert_array_equal(fuse_layers((expected, 0.6), (decoys, 0.9))[0], expected)


@pytest.mark.parametrize("span", [slice(40, 41), slice(40, 60)])
def test_both_limbs_do_not_swap_to_higher_peaks(span):
    expected = simulate_walk()
    assert_array_equal(
        fuse_layers((expected, 0.6), (keep_only(mirror_limbs(expected), span), 0.9))[0], expected
    )


@pytest.mark.parametrize("offset", [0, 1.5])
def test_a_hidden_paw_whose_detector_fires_on_the_other_is_missing(offset):
    expected = simulate_walk()
    visible = set_missing(expected, slice(40, 70), [LEFT_ELBOW, LEFT_PAW])
    decoys = keep_only(mirror_limbs(expected) + offset, slice(40, 70), [LEFT_ELBOW, LEFT_PAW])
    assert_array_equal(fuse_layers((visible, 0.7), (decoys, 0.9))[0], visible)


def test_joints_that_are_not_mirrored_may_share_a_peak():
    expected = simulate_walk()
    expected[40, LEFT_PAW] = expected[40, RIGHT_PAW]
    assert np.isnan(fuse_layers((expected, 0.9))[0, 40, LEFT_PAW])
    assert_array_equal(fuse_layers((expected, 0.9), mirrored=[])[0], expected)


def test_limbs_may_meet_gradually():
    expected = simulate_walk()
    closing = np.clip(np.abs(np.arange(120) - 60) / 25 - 0.5, 0, 1)[:, None]
    limbs, axis = expected[:, LEFT_ELBOW:], expected[:, [NECK]]
    spread = (limbs - axis).imag * closing
    expected[:, LEFT_ELBOW:] = limbs.real + 1j * (axis.imag + spread + [0.5, -0.5, 0.5, -0.5])
    assert_array_equal(fuse_layers((expected, 0.9))[0], expected)


@pytest.mark.parametrize("joint", [NECK, HIP, LEFT_PAW])
@pytest.mark.parametrize("span", [slice(50, 51), slice(30, 90), slice(0, 20), slice(100, None)])
def test_a_joint_with_only_a_false_peak_is_missing(joint, span):
    visible = set_missing(simulate_walk(), span, joint)
    static_peak = keep_only(np.full_like(visible, 100 + 250j), ALL, joint)
    assert_array_equal(fuse_layers((visible, 0.8), (static_peak, 0.9))[0], visible)


def test_a_joint_that_is_never_seen_or_scores_too_little_is_missing():
    expected = simulate_walk()
    scores = np.full(expected.shape, 0.9)
    scores[:, HIP] = 0.02
    poses = fuse_poses(stack_detections((expected, scores)), BONES)
    assert_array_equal(get_tracks(poses)[0], set_missing(expected, ALL, HIP))
    assert (poses.choice[:, 0, HIP] == -1).all()
    assert np.isnan(poses.scores[:, 0, HIP]).all()
    assert np.isnan(poses.bone_lengths["neck", "hip"])


def test_empty_frames_do_not_affect_other_frames():
    visible = set_missing(set_missing(simulate_walk(4200), slice(0, 3)), slice(20, 4170))
    assert_array_equal(fuse_layers((visible, 0.9))[0], visible)


@pytest.mark.parametrize(
    "change",
    [
        {"speed": np.where(abs(np.arange(200) - 100) < 15, 40, 0)},
        {"speed": np.where(np.arange(200) == 100, 900, 1)},
        {"speed": 70},
        {"heading": np.clip(np.arange(200) - 100, 0, 8) * 0.4},
        {"size": np.interp(np.arange(200), [120, 170], [1, 2])},
        {"size": np.interp(np.arange(200), [120, 170], [1, 0.5])},
    ],
    ids=["dash", "cut", "low frame rate", "spin", "approach", "retreat"],
)
def test_true_changes_of_speed_and_scale_are_kept(change):
    expected = simulate_walk(200, **change)
    assert_array_equal(fuse_layers((expected, 0.9))[0], expected)


@pytest.mark.parametrize(("scale", "origin", "score"), [(1e-3, 0, 1), (1, 5e6, 1), (30, 0, 100)])
def test_result_is_invariant_to_units(scale, origin, score):
    expected = simulate_walk()
    decoys = keep_only(mirror_limbs(expected), slice(40, 50))
    layers = (expected * scale + origin, 0.6 * score), (decoys * scale + origin, 0.9 * score)
    assert_array_equal(fuse_layers(*layers)[0], layers[0][0])


def test_a_higher_scoring_untracked_animal_is_ignored():
    expected, untracked = simulate_walk(200), simulate_walk(200, start=150j, seed=1)
    for span in (slice(0, 20), slice(90, 130)):
        assert_array_equal(
            fuse_layers((expected, 0.7), (keep_only(untracked, span), 0.95))[0], expected
        )


def test_animals_that_pass_each_other_keep_their_identities():
    animals = np.array(
        [
            simulate_walk(),
            simulate_walk(start=240 + 30j, heading=np.pi, seed=1),
            simulate_walk(start=100 - 150j, heading=1.3, size=0.8, seed=2),
        ]
    )
    animals[0, 20:30, NECK] = animals[1, 55:58, NECK] = animals[2, 90:, TAIL] = np.nan
    rng = np.random.default_rng(0)
    layers = [
        (positions, rng.uniform(0.6, 1, positions.shape))
        for positions in rng.permuted(animals, axis=0)
    ]
    assert_same_animals(fuse_layers(*layers, animals=3), animals)


def test_an_animal_out_of_view_is_missing_and_keeps_its_index():
    animals = np.array(
        [simulate_walk(), set_missing(simulate_walk(start=200j, seed=1), slice(40, 80))]
    )
    actual = fuse_layers((animals[0], 0.8), (animals[1], 0.9), animals=3)
    assert_same_animals(actual, animals)
    assert np.isnan(actual).all((1, 2)).sum() == 1


def test_near_duplicates_do_not_make_a_second_animal():
    expected = simulate_walk()
    actual = fuse_layers((expected, 0.9), (expected + 2, 0.8), (expected - 1j, 0.7), animals=2)
    assert_array_equal(actual[0], expected)
    assert np.isnan(actual[1]).all()


def test_ensemble_majority_outweighs_one_confident_member():
    expected = simulate_walk(1)
    wrong = expected.copy()
    wrong[:, TAIL] = expected[:, HIP] + (expected[:, TAIL] - expected[:, HIP]) * np.exp(0.5j)
    members = [
        stack_detections(layer) for layer in ((wrong, 0.9), (expected, 0.7), (expected, 0.6))
    ]
    assert (
        get_tracks(fuse_poses(Detections.from_ensemble(members), BONES))[0, 0, TAIL]
        == expected[0, TAIL]
    )


@pytest.mark.parametrize(
    "bones",
    [BONES[:1] + BONES[2:], BONES[:2], list(combinations(JOINTS, 2))],
    ids=["two pieces", "joints left out", "every pair"],
)
def test_any_shape_of_skeleton_keeps_animals_whole(bones):
    animals = np.array([simulate_walk(), simulate_walk(start=220j, seed=1)])
    rng = np.random.default_rng(0)
    layers = [(positions, rng.uniform(0.6, 1, positions.shape)) for positions in animals]
    assert_same_animals(fuse_layers(*layers, bones=bones, animals=2), animals)


def test_a_dense_skeleton_keeps_a_tree_and_four_loops():
    poses = fuse_poses(stack_detections((simulate_walk(), 0.9)), combinations(JOINTS, 2))
    assert len(poses.bone_lengths) == len(JOINTS) - 1 + 4
    assert ("nose", "neck") in poses.bone_lengths


def test_named_images_are_not_smoothed():
    expected = np.random.default_rng(0).permutation(
        simulate_walk(40, heading=np.arange(40.0), speed=80)
    )
    named = stack_detections((expected, 0.9), frames=[f"img{number}.png" for number in range(40)])
    assert_array_equal(get_tracks(fuse_poses(named, BONES))[0], expected)


@pytest.mark.parametrize("run", [1, 8])
def test_most_top_peak_errors_are_corrected(run):
    positions = np.stack([simulate_walk(600), simulate_walk(600, start=120j, seed=1)], 1)
    points = np.stack([positions.real, positions.imag, np.full(positions.shape, 0.7)], -1)
    recording = Recording(points, JOINTS, Skeleton(BONES))
    corrupted, has_true_peak = inject_faults(recording, 1, Faults(run=run), seed=0)
    fused = fuse_poses(corrupted, BONES, workers=1)
    before = count_errors(select_top_peaks(corrupted, 0.4), recording, has_true_peak).gross_count
    assert count_errors(fused.xy, recording, has_true_peak).gross_count < before / 20
    assert_array_equal(fuse_poses(corrupted, BONES, workers=2).choice, fused.choice)


def test_progress_adds_up_to_the_frames():
    steps = []
    fuse_layers((simulate_walk(2100), 0.9), progress=steps.append)
    assert sum(steps) == 2100
    assert min(steps) >= 0
    assert len(steps) > 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"animals": 0}, "animals must be from 1"),
        ({"min_score": float("nan")}, "min_score must be"),
        ({"min_score": 0.95}, "min_score=0.95 excludes every candidate: .* is 0.9"),
        ({"peak_radius": -1}, "peak_radius must be"),
        ({"workers": 0}, "workers must be at least 1"),
        ({"mirrored": [("nose", "tale")]}, "mirrored pair.*unknown joint 'tale'.*'tail'"),
        ({"bones": [("nose", "neck"), ("Hip", "neck")]}, "bone 2: unknown joint 'Hip'"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        fuse_layers((simulate_walk(5), 0.9), **options)
