import pytest

from orthofuse.io.initial_pose import read_initial_pose

JOINTS = "joint,x,y\nhip,1,2\nknee,3,6\n"
EXPECTED = {"hip": (1, 2), "knee": (3, 6)}


def test_spreadsheet_export_is_read(write_file):
    path = write_file("\ufeffMy arm\r\nX;Y;Joint\r\n\r\n1,5;2;hip\r\n;;knee\r\n")
    assert read_initial_pose(path) == (0, {"hip": (1.5, 2.0)})


@pytest.mark.parametrize("header", ["frame,track,joint", "frame_idx,individual,node"])
def test_earliest_frame_of_the_track_is_read(write_file, header):
    path = write_file(f"{header},x,y\n9,1,hip,0,0\n2,2,hip,7,7\n4,1.0,hip,1,2\n4.0,1,knee,3,6\n")
    assert read_initial_pose(path, "1") == (4, EXPECTED)


@pytest.mark.parametrize("row", ["Total,4,8", "Average,2,4"])
def test_summary_row_is_not_a_joint(write_file, row):
    with pytest.warns(UserWarning, match="line 4.*summary row"):
        assert read_initial_pose(write_file(JOINTS + row)).joints == EXPECTED


def test_names_take_the_spelling_of_the_skeleton(write_file):
    path = write_file(JOINTS.replace("hip", "Hip"))
    assert read_initial_pose(path, joints=["hip", "knee"]).joints == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("joint,x,y\nhip,1,2\nhip,3,4", "line 3.*given twice"),
        ("joint,x,y\nhip,1,", "line 2.*finite x and y"),
        ("joint,x,y\n,1,2", "line 2.*empty"),
        ("joint,x,y\n", "no joint has a position"),
        ("frame,joint,x,y\n0.5,hip,1,2", "whole number"),
        ("frame,joint,x,y\na.png,hip,1,2", "whole number"),
        ("track,joint,x,y\na,hip,1,2\nb,hip,3,4", "choose one of its tracks"),
        ("video,frame,joint,x,y\na,5,hip,1,2\nb,0,hip,3,4", "'video'.*its own file"),
    ],
)
def test_error_names_the_cause(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_initial_pose(write_file(text))
