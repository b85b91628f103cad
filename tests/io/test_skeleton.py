import pytest

from orthofuse.pose import Skeleton, read_skeleton
from tests.support.quadruped import JOINTS


def test_table_and_project_give_the_same_skeleton(write_file):
    expected = Skeleton([("no", "1"), ("1", "tail")])
    assert read_skeleton(write_file("Child;Parent\n1;no\n\ntail;1\nno;1\n")) == expected
    project = "Task: mice\nskeleton:\n- - no\n  - 1\n- [1, tail]\n"
    assert read_skeleton(write_file(project, "config.yaml")) == expected
    assert expected.joints == ("no", "1", "tail")
    assert expected.get_bone_indices(["tail", "1", "no"]) == [(2, 1), (1, 0)]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("parent,child\nnose,neck\n\nneck,tial\n", "a.csv", "line 4: unknown joint 'tial'.*'tail'"),
        ("parent,child\nnose,nose\n", "a.csv", "line 2: the bone joins 'nose' to itself"),
        ("parent,child\nnose,\n", "a.csv", "line 2: a bone needs exactly two"),
        ("parent,child\n", "a.csv", "no bones"),
        ("skeleton:\n- [nose, neck]\n- [a, b, c]\n", "a.yaml", "line 3: a bone needs exactly two"),
        ("skeleton: [\n", "a.yaml", "not valid YAML.*line 2"),
        ("bodyparts: [nose]\n", "a.yml", "'skeleton' entry"),
    ],
)
def test_error_names_the_line(write_file, text, name, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_skeleton(write_file(text, name)).get_bone_indices(JOINTS)


@pytest.mark.parametrize("missing", ["", "NA", "None", "-", "-1"])
def test_root_may_have_no_parent(write_file, missing):
    assert read_skeleton(write_file(f"child,parent\nneck,{missing}\nnose,neck\n")) == Skeleton(
        [("neck", "nose")]
    )


def test_spellings_are_merged_across_columns(write_file):
    with pytest.warns(UserWarning, match="read 'left_knee' as 'Left Knee'"):
        skeleton = read_skeleton(write_file("from,to\nhip,left_knee\nLeft Knee,foot\n"))
    assert skeleton.joints == ("hip", "Left Knee", "foot")


@pytest.mark.parametrize("row", ["Total,2", "Total,", "Count,"])
def test_summary_row_is_not_a_bone(write_file, row):
    with pytest.warns(UserWarning, match="line 4.*summary row"):
        skeleton = read_skeleton(write_file(f"parent,child\nhip,knee\nknee,foot\n{row}\n"))
    assert skeleton.joints == ("hip", "knee", "foot")
