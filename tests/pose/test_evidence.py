"""The input is evidence: its confident joints, groupings, identities and affinities."""

from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from orthofuse.pose import Detections, JointCounts, Skeleton, fuse_poses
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
TIME = np.arange(120)
GROUPINGS = [None, "instances", "tracks"]
PAIR = np.array([simulate_walk(), simulate_walk(start=200j, seed=1)])


def fuse_animals(animals, bones=BONES, animal_count=None, **annotations):
    detections = stack_detections(*((positions, 0.9) for positions in animals), **annotations)
    return fuse_poses(detections, bones, animals=animal_count)


def shuffle_instances(animals):
    order = np.random.default_rng(0).random(animals.shape[:2]).argsort(0)
    return np.take_along_axis(animals, order[..., None], 0)


@pytest.mark.parametrize("bones", [BONES, None], ids=["skeleton", "no skeleton"])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_animals_that_enter_approach_turn_and_leave_are_unchanged(grouping, bones):
    animals = np.array(
        [
            simulate_walk(size=np.linspace(0.6, 2, 120), heading=TIME / 40),
            set_missing(simulate_walk(start=500j, size=0.7, seed=1), slice(40)),
            set_missing(simulate_walk(start=-300j, heading=3, seed=2), slice(90, None)),
        ]
    )
    poses = fuse_animals(
        animals if grouping == "tracks" else shuffle_instances(animals), bones, grouping=grouping
    )
    assert poses.xy.shape[1] == 3
    assert_same_animals(get_tracks(poses), animals)
    assert poses.counts == JointCounts(kept=np.isfinite(animals).sum())


def test_given_identities_survive_a_crossing_out_of_view():
    animals = np.array([simulate_walk(speed=5), simulate_walk(speed=5, start=600, heading=np.pi)])
    animals[:, 40:80] = np.nan
    poses = fuse_animals(animals, grouping="tracks", individuals=["red", "blue"])
    assert_array_equal(get_tracks(poses), animals)
    assert poses.individuals == ["red", "blue"]


@pytest.mark.parametrize("span", [slice(50, 51), slice(50, 70)])
def test_given_tracks_that_swap_and_swap_back_are_corrected(span):
    swapped = PAIR.copy()
    swapped[:, span] = PAIR[::-1, span]
    poses = fuse_animals(swapped, grouping="tracks")
    assert_array_equal(get_tracks(poses), PAIR)
    assert poses.counts.reassigned == PAIR[:, span].size


def test_one_jump_of_given_tracks_is_not_evidence_against_either_side():
    swapped = np.concatenate([PAIR[:, :50], PAIR[::-1, 50:]], 1)
    assert_array_equal(get_tracks(fuse_animals(swapped, grouping="tracks")), swapped)


@pytest.mark.parametrize("grouping", ["instances", "tracks"])
def test_a_joint_in_the_wrong_group_is_reassigned(grouping):
    mixed = PAIR.copy()
    mixed[:, 50:53, TAIL] = PAIR[::-1, 50:53, TAIL]
    poses = fuse_animals(mixed, grouping=grouping)
    assert_same_animals(get_tracks(poses), PAIR)
    assert poses.counts == JointCounts(kept=PAIR.size - 6, reassigned=6)


def test_fragments_of_an_instance_are_merged():
    span = slice(40, 70)
    expected = set_missing(PAIR[0], span, NECK)
    front, rear = set_missing(expected, span, [HIP, TAIL]), keep_only(expected, span, [HIP, TAIL])
    poses = fuse_animals([front, rear], grouping="instances")
    assert_array_equal(get_tracks(poses), [expected])


def test_a_distant_joint_of_one_instance_stays_on_its_animal():
    leash = PAIR[1, :, NECK] + 300
    animals = np.dstack([PAIR, [leash * np.nan, leash]])
    poses = fuse_animals(animals, grouping="instances", joints=[*JOINTS, "leash"])
    assert_same_animals(get_tracks(poses), animals)


def test_fewer_animals_than_tracks_keeps_the_longest_and_their_names():
    brief = keep_only(simulate_walk(start=-200j), slice(5))
    poses = fuse_animals(
        [PAIR[0], brief, PAIR[1]], BONES, 2, grouping="tracks", individuals=list("abc")
    )
    assert_array_equal(get_tracks(poses), PAIR)
    assert poses.individuals == ["a", "c"]
    assert poses.counts.no_animal == 5 * len(JOINTS)


@pytest.mark.parametrize("evidence", ["grouping", "affinities", "reversed limbs"])
def test_input_decides_where_bone_lengths_favour_the_wrong_animal(evidence):
    animals = np.array([simulate_walk(), simulate_walk(start=24j, seed=1)])
    # In these frames the tails cross, so that each is at its usual offset from the other hip.
    animals[:, 50:70, TAIL] = animals[::-1, 50:70, TAIL]
    limbs = np.array(Skeleton(BONES).get_bone_indices(JOINTS))
    affinities = np.tile([[0.0, 0.9], [0.9, 0.0]], (120, len(limbs), 1, 1))
    candidates = np.where(
        np.isin(np.arange(8), [NECK, TAIL, LEFT_PAW, RIGHT_PAW]), animals[::-1], animals
    )
    if evidence == "grouping":
        detections = stack_detections((animals[0], 0.9), (animals[1], 0.8), grouping="instances")
    else:
        limbs = limbs[:, ::-1] if evidence == "reversed limbs" else limbs
        detections = stack_detections(
            *((c, 0.9) for c in candidates), affinities=affinities, limbs=limbs
        )
    for frame, pose in enumerate(
        get_tracks(fuse_poses(detections, BONES, continuity=False)).swapaxes(0, 1)
    ):
        assert_same_animals(pose[:, None], animals[:, [frame]])


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("reach", [30, 60, 90])
def test_confident_one_frame_movements_are_kept(reach, grouping):
    expected = simulate_walk()
    expected[10::25, NOSE] += reach
    assert_array_equal(get_tracks(fuse_animals([expected], grouping=grouping))[0], expected)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_a_joint_that_is_visible_in_single_frames_stays_on_its_animal(grouping):
    tongues = np.array([keep_only(PAIR[n, :, NOSE] + 15, slice(n, None, 30)) for n in (0, 1)])
    animals = np.dstack([PAIR, tongues])
    poses = fuse_animals(animals, grouping=grouping, joints=[*JOINTS, "tongue"])
    assert_same_animals(get_tracks(poses), animals)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_a_confident_joint_far_from_its_animal_is_dropped(grouping):
    observed = simulate_walk()
    observed[50, TAIL] += 400j
    poses = fuse_animals([observed], grouping=grouping)
    assert_array_equal(get_tracks(poses)[0], set_missing(observed, 50, TAIL))
    assert str(poses.counts) == "959 joints kept, 0 moved, 1 dropped (1 implausible)"


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_low_scoring_guesses_for_a_hidden_joint_are_dropped(grouping):
    rng, is_hidden = np.random.default_rng(0), TIME % 4 > 0
    observed, scores = simulate_walk(), np.full((120, 8), 0.95)
    observed[is_hidden, NOSE] += rng.uniform(150, 400, 90) * np.exp(7j * rng.random(90))
    scores[is_hidden, NOSE] = rng.uniform(0.06, 0.2, 90)
    poses = fuse_poses(stack_detections((observed, scores), grouping=grouping), BONES)
    assert_array_equal(get_tracks(poses)[0], set_missing(observed, is_hidden, NOSE))


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_numbered_frames_of_unrelated_images_are_unchanged(grouping):
    rng = np.random.default_rng(0)
    sizes, headings = rng.uniform(0.5, 2, 120), rng.uniform(0, 7, 120)
    expected = rng.permutation(simulate_walk(speed=90, size=sizes, heading=headings))
    assert_array_equal(get_tracks(fuse_animals([expected], grouping=grouping))[0], expected)


@pytest.mark.parametrize("bones", [BONES, None], ids=["skeleton", "no skeleton"])
@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("animal_count", [1, 2])
def test_landmarks_and_objects_stay_with_the_first_animal(animal_count, is_declared, bones):
    rng = np.random.default_rng(0)
    objects = rng.uniform(-500, 500, (10, 2)) @ [1, 1j] + rng.normal(0, 0.3, (120, 10))
    objects[:, 0] = 300 * np.exp(TIME * 0.05j)
    names = [f"object{index}" for index in range(10)]
    animals = np.dstack([PAIR, [objects, objects * np.nan]])[:animal_count]
    poses = fuse_animals(animals, bones, joints=JOINTS + names, unique_joints=names * is_declared)
    assert_same_animals(get_tracks(poses)[..., :8], animals[..., :8])
    assert_array_equal(get_tracks(poses)[..., 8:], animals[..., 8:])


@pytest.mark.parametrize("score", [0.2, 0.9])
def test_placeholders_at_the_origin_are_dropped(score):
    expected = set_missing(simulate_walk(start=300 + 300j), slice(10, 110), NOSE)
    detections = stack_detections(
        (np.nan_to_num(expected), np.where(np.isnan(expected), score, 0.9))
    )
    poses = fuse_poses(detections, BONES)
    assert_array_equal(get_tracks(poses)[0], expected)
    assert poses.counts.placeholder == 100


def test_a_joint_of_aligned_poses_at_the_origin_is_kept():
    expected = PAIR[0] - PAIR[0][:, [HIP]]
    assert_array_equal(get_tracks(fuse_animals([expected]))[0], expected)


def test_a_proofread_point_is_kept_wherever_it_is():
    expected = simulate_walk()
    expected[50, TAIL] += 400j
    expected[60, LEFT_PAW] = expected[60, RIGHT_PAW]
    scores = np.full(expected.shape, 0.9)
    scores[50, TAIL] = scores[60] = np.nan
    rows = np.stack([expected.real, expected.imag, scores], -1).reshape(-1, 3)
    detections = Detections.from_rows(*np.indices(scores.shape).reshape(2, -1), rows, JOINTS, TIME)
    assert_array_equal(get_tracks(fuse_poses(detections, BONES))[0], expected)


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("span", [ALL, slice(20, None)])
def test_mirrored_joints_that_usually_coincide_are_both_kept(span, grouping):
    expected = simulate_walk()
    expected[span, [LEFT_ELBOW, LEFT_PAW]] = expected[span, [RIGHT_ELBOW, RIGHT_PAW]]
    assert_array_equal(get_tracks(fuse_animals([expected], grouping=grouping))[0], expected)


@pytest.mark.parametrize("span", [slice(50, 51), slice(40, 80)])
def test_mirrored_joints_that_meet_halfway_at_once_are_both_kept(span):
    expected = simulate_walk()
    for pair in ([LEFT_ELBOW, RIGHT_ELBOW], [LEFT_PAW, RIGHT_PAW]):
        expected[span, pair] = expected[span, pair].mean(1, keepdims=True)
    assert_array_equal(get_tracks(fuse_animals([expected]))[0], expected)


@pytest.mark.parametrize("is_declared", [True, False])
def test_agreeing_ensemble_members_are_averaged(is_declared):
    expected = simulate_walk()
    scores = np.random.default_rng(0).uniform(0.98, 1, (3, *expected.shape))
    layers = list(
        zip(expected + np.array([2, -1 + 1j, -1 - 1j])[:, None, None], scores, strict=True)
    )
    detections = stack_detections(*layers)
    if is_declared:
        detections = Detections.from_ensemble([stack_detections(layer) for layer in layers])
    poses = fuse_poses(detections, BONES)
    assert_allclose(get_tracks(poses), [expected], atol=0.03, rtol=0)
    assert_array_equal(poses.choice[:, 0], scores.argmax(0))
    assert poses.counts == JointCounts(averaged=expected.size)


def test_an_ensemble_keeps_the_names_of_its_members():
    members = [
        stack_detections(
            (PAIR[0] + shift, 0.6),
            (PAIR[1] + shift, 0.9),
            grouping="tracks",
            individuals=["red", "blue"],
        )
        for shift in (-1, 1)
    ]
    poses = fuse_poses(Detections.from_ensemble(members), BONES)
    assert poses.individuals == ["red", "blue"]
    assert_allclose(get_tracks(poses), PAIR)


def simulate_members(animals, noise, member_count=3):
    """Return each member's (positions, scores) layers, with `noise` in pixels."""
    rng = np.random.default_rng(0)
    offsets = rng.normal(0, noise, (member_count, *animals.shape, 2)) @ [1, 1j]
    scores = rng.uniform(0.8, 1, offsets.shape)
    return [
        list(zip(*member, strict=True)) for member in zip(animals + offsets, scores, strict=True)
    ]


@pytest.mark.parametrize("bones", [BONES, None], ids=["skeleton", "no skeleton"])
@pytest.mark.parametrize("is_declared", [True, False])
def test_the_scatter_of_an_ensemble_is_not_a_second_animal(is_declared, bones):
    members = simulate_members(PAIR[:1], noise=3)
    detections = stack_detections(*(layers[0] for layers in members))
    if is_declared:
        detections = Detections.from_ensemble([stack_detections(*layers) for layers in members])
    (actual,) = get_tracks(fuse_poses(detections, bones))
    assert np.abs(actual - PAIR[0]).mean() < 0.7 * np.abs(members[0][0][0] - PAIR[0]).mean()


def test_an_ensemble_has_no_more_animals_than_a_member():
    members = [stack_detections(*layers) for layers in simulate_members(PAIR[:1], 7, 5)]
    assert fuse_poses(Detections.from_ensemble(members), BONES).xy.shape[1] == 1


def test_an_ensemble_keeps_the_identities_of_most_members_in_any_order():
    animals = np.array([simulate_walk(speed=5), simulate_walk(speed=5, start=600, heading=np.pi)])
    animals[:, 30:90] = np.nan
    swapped = np.where(TIME[:, None] < 110, animals, animals[::-1])
    members = [
        stack_detections(*((a, 0.9) for a in tracks), grouping="tracks", individuals=["a", "b"])
        for tracks in (swapped, animals[::-1], animals)
    ]
    poses = fuse_poses(Detections.from_ensemble(members), BONES)
    assert poses.individuals == ["a", "b"]
    assert_allclose(get_tracks(poses), animals)


def test_adjacent_animals_of_varying_scores_are_not_an_ensemble():
    animals = np.array([simulate_walk(), simulate_walk(start=9j, seed=1)])
    poses = fuse_poses(stack_detections(*simulate_members(animals, 0)[0]), BONES)
    assert poses.xy.shape[1] == 2
    assert poses.counts.averaged == 0


def test_given_tracks_are_not_swapped_across_omitted_frames():
    clips = np.where((TIME // 20 == 2)[:, None], PAIR[::-1], PAIR)
    poses = fuse_animals(clips, frames=TIME + 1000 * (TIME // 20), grouping="tracks")
    assert_array_equal(get_tracks(poses), clips)


def test_a_lasting_instance_of_two_joints_is_an_animal():
    animals = np.array([PAIR[0], keep_only(PAIR[1], ALL, [NOSE, NECK])])
    assert_same_animals(get_tracks(fuse_animals(animals, grouping="instances")), animals)


def simulate_crowd(animal_count):
    starts = [300 * complex(*divmod(index, 6)) for index in range(animal_count)]
    return np.array([simulate_walk(20, start, seed=seed) for seed, start in enumerate(starts)])


def test_a_crowd_of_ungrouped_peaks_is_unchanged():
    animals = simulate_crowd(30)
    detections = stack_detections(*simulate_members(animals, 0)[0])
    assert_same_animals(get_tracks(fuse_poses(detections, BONES)), animals)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_more_animals_than_the_limit_raise(grouping):
    with pytest.raises(ValueError, match="101 animals are in view together"):
        fuse_animals(simulate_crowd(101), grouping=grouping)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_the_licks_of_a_tongue_that_rests_at_the_nose_need_no_skeleton(grouping):
    tongue = PAIR[0][:, NOSE] + np.where(TIME % 17, 3, 40)
    expected = np.column_stack([PAIR[0], tongue])
    poses = fuse_animals([expected], None, joints=[*JOINTS, "tongue"], grouping=grouping)
    assert_array_equal(get_tracks(poses), [expected])


@pytest.mark.parametrize("bones", [BONES, None], ids=["skeleton", "no skeleton"])
def test_a_landmark_beside_a_resting_animal_is_kept_when_it_leaves(bones):
    animal = simulate_walk(speed=np.where(TIME < 95, 0, 20))
    expected = np.column_stack([animal, np.full(len(TIME), 75 + 15j)])
    poses = fuse_animals([expected], bones, joints=[*JOINTS, "spout"])
    assert_array_equal(get_tracks(poses), [expected])


def test_a_bone_to_a_unique_joint_does_not_give_it_to_the_second_animal():
    feeder = np.stack([np.full(len(TIME), np.nan), PAIR[1][:, NOSE] + 20])
    poses = fuse_animals(
        np.dstack([PAIR, feeder]),
        [*BONES, ("nose", "feeder")],
        joints=[*JOINTS, "feeder"],
        grouping="tracks",
        unique_joints=["feeder"],
    )
    assert_array_equal(get_tracks(poses), np.dstack([PAIR, feeder[::-1]]))


def test_occasional_placeholders_are_dropped_beside_an_animal_at_the_origin():
    expected = set_missing(simulate_walk(start=-20 + 30j, speed=0), slice(0, None, 7), NOSE)
    poses = fuse_animals([np.nan_to_num(expected)], grouping="tracks")
    assert_array_equal(get_tracks(poses), [expected])


@pytest.mark.parametrize("frame", [0, 60, 119])
def test_a_joint_that_passes_through_the_origin_is_kept(frame):
    expected = (walk := simulate_walk()) - walk[frame, HIP]
    assert_array_equal(get_tracks(fuse_animals([expected]))[0], expected)


def test_the_skeleton_of_the_detections_is_the_default():
    poses = fuse_animals(PAIR, None, skeleton=Skeleton(BONES))
    assert list(poses.bone_lengths) == BONES


def test_positions_may_be_three_dimensional():
    expected = np.stack([PAIR[0].real, PAIR[0].imag, PAIR[0].real / 2], -1)
    xyz, scores = (
        np.stack([expected + np.array([0, 0, 60]), expected], 2),
        np.full((120, 8, 2), [np.nan, 0.7]),
    )
    scores[50:55, TAIL, 0] = 0.95
    assert_array_equal(fuse_poses(Detections(xyz, scores, JOINTS), BONES).xy[:, 0], expected)


def test_each_cause_of_a_dropped_joint_is_counted():
    observed, scores = simulate_walk(), np.full((120, 8), 0.9)
    observed[30, LEFT_PAW], scores[40:42, NOSE] = observed[30, RIGHT_PAW], 0.01
    poses = fuse_poses(
        stack_detections((observed, scores), (keep_only(observed + 90j, 70, TAIL), 0.95)), BONES
    )
    assert poses.counts == JointCounts(kept=956, replaced=1, low_score=2, mirror_overlap=1)
    assert (poses.counts.moved, poses.counts.dropped) == (1, 3)


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("seed", range(25))
def test_random_input_gives_distinct_candidates_and_complete_counts(seed, grouping):
    rng = np.random.default_rng(seed)
    joint_count = rng.choice([1, 2, 8, 8])
    shape = (rng.choice([1, 2, 5, 30]), joint_count, rng.integers(1, 6))
    xy = rng.integers(0, rng.choice([1, 3, 500]), (*shape, 2))
    scores = rng.choice([np.nan, 0.01, 0.5, 1], shape, p=rng.dirichlet(np.ones(4)))
    scores[0, 0, 0] = 1
    detections = Detections(xy, scores, JOINTS[:joint_count], grouping=grouping)
    bones = BONES if joint_count == 8 and seed % 2 else None
    poses = fuse_poses(detections, bones, animals=[None, 1, 3][seed % 3])
    assert not (poses.scores < 0.05).any()
    choice = np.sort(poses.choice, 1)
    assert not ((np.diff(choice, axis=1) == 0) & (choice[:, 1:] >= 0)).any()
    counts = poses.counts
    if grouping:
        assert sum(astuple(counts)) == np.isfinite(scores).sum()
        assert counts.kept + counts.reassigned == (choice >= 0).sum()
    else:
        assert counts.kept + counts.moved <= (choice >= 0).sum()


def test_a_brief_track_of_one_joint_rejoins_its_animal():
    expected = simulate_walk()
    animal, fragment = (
        split(expected, slice(50, 53), [TAIL]) for split in (set_missing, keep_only)
    )
    poses = fuse_animals([fragment, animal], grouping="tracks", individuals=["track_7", "rat"])
    assert list(poses.individuals) == ["rat"]
    assert_array_equal(get_tracks(poses)[0], expected)


def test_brief_whole_animals_and_lasting_small_objects_keep_their_tracks():
    visitor = keep_only(PAIR[1], slice(50, 53), ALL)
    toy = keep_only(simulate_walk(start=500j), ALL, [NOSE])
    poses = fuse_animals([PAIR[0], visitor, toy], grouping="tracks")
    assert_array_equal(get_tracks(poses), [PAIR[0], visitor, toy])


def test_frames_at_the_node_limit_are_counted_and_have_a_pose(monkeypatch):
    # Equal peaks around every joint make the loops of the skeleton ambiguous.
    rng = np.random.default_rng(0)
    layers = [
        (simulate_walk() + rng.normal(0, 6, (120, len(JOINTS), 2)) @ [1, 1j], 0.9) for _ in range(3)
    ]
    loops = [(JOINTS[a], JOINTS[b]) for a, b in [(NOSE, TAIL), (LEFT_PAW, HIP), (RIGHT_PAW, NOSE)]]
    options = {"animals": 1, "continuity": False, "peak_radius": 0}
    assert not fuse_poses(
        stack_detections(*layers), [*BONES, *loops], **options
    ).limited_frame_count
    monkeypatch.setattr("orthofuse.pose.assembly._NODE_LIMIT", 1)
    poses = fuse_poses(stack_detections(*layers), [*BONES, *loops], **options)
    assert poses.limited_frame_count > 0
    assert np.isfinite(poses.xy).any((1, 2, 3)).all()
