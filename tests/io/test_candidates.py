"""The roles of a table's columns and rows. Every unexpected warning is an error."""

import numpy as np
import pytest

import orthofuse as of
from orthofuse.io.candidates import read_candidates

pytestmark = pytest.mark.filterwarnings("error")

ROWS = ["a,10,10", "a,50,50", "a,80,20", "a,20,80", "b,53,52", "b,90,90", "b,30,60", "b,11,10"]
TABLE = "source,x,y\n" + "\n".join(ROWS) + "\n"
EXPECTED = [[10.5, 10]]
UNPATTERNED = [41, 7, 93, 15, 62, 28, 84, 39]


def add_column(name, values):
    rows = (f"{value},{row}" for value, row in zip(values, ROWS, strict=True))
    return "\n".join([f"{name},source,x,y", *rows])


@pytest.fixture
def fuse_text(write_file):
    def fuse(text, dims=None, objective="max"):
        candidates = read_candidates(write_file(text), dims)
        return [frame.result.x.tolist() for frame in candidates.fuse(objective)]

    return fuse


@pytest.mark.parametrize("dims", [None, ["x"]])
@pytest.mark.parametrize(
    "name", ["confidence", "Conf.", "likelihood", "prob", "Detection Score", "weights"]
)
def test_confidence_column_is_the_weight(write_file, name, dims):
    text = f"source,x,{name}\na,10,0.9\na,50,0.02\nb,11,0.8\nb,50,0.02\n"
    estimates = read_candidates(write_file(text), dims)[0]
    assert [estimate.weights.tolist() for estimate in estimates] == [[0.9, 0.02], [0.8, 0.02]]
    assert of.fuse(estimates, of.Mixture(2)).x.tolist() == [10.5]


def test_dims_overrides_an_alias(write_file):
    path = write_file("source,prob,score,confidence\na,0.3,2,9\n")
    ((estimate,),) = read_candidates(path, ["prob"])
    assert (estimate.modes.tolist(), estimate.weights.tolist()) == ([[0.3]], [2])


@pytest.mark.parametrize("name", ["frame_idx", "Frame #", "FrameNumber", "fnum", "frame id"])
def test_frame_alias_separates_frames(fuse_text, name):
    assert fuse_text(f"{name},source,x\n3,a,1\n3.00,b,3\n4,a,7\n04,b,9\n") == [[2], [8]]


@pytest.mark.parametrize(
    "name",
    [
        *("id", "ID", "#", "Unnamed: 0", "index", "row", "rank", "detectionId", "candidate_no"),
        *("track", "track_id", "class", "source_id", "t", "Time (s)", "time_ms", "timestamp"),
        *(
            "t_sec",
            "markerid",
            "n",
            "w",
            "time (h)",
            "log_likelihood",
            "x_err",
            "track_score",
            "p",
            "cost",
            "is_true",
            "level_0",
        ),
    ],
)
def test_column_is_ambiguous_by_name(fuse_text, name):
    text = add_column(name, UNPATTERNED)
    with pytest.raises(ValueError, match=r"is ambiguous.*--dims") as error:
        fuse_text(text)
    assert repr(name) in str(error.value)
    assert fuse_text(text, ["x", "y"]) == EXPECTED


@pytest.mark.parametrize(
    "values",
    [
        range(100, 108),
        [3, 1, 7, 8, 2, 5, 4, 6],
        [2, 3, 9, 14, 15, 40, 41, 77],
        [0, 1, 2, 3] * 2,
        [17] * 4 + [23] * 4,
        [0.5, 0.5, 1.5, 1.5] * 2,
        [1.7e9 + step / 30 for step in range(8)],
        [f"12:00:0{second}" for second in range(8)],
        ["left", "right"] * 4,
    ],
    ids=["row", "sorted", "filtered", "rank", "source", "frame", "clock", "text time", "group"],
)
def test_column_is_ambiguous_by_content(fuse_text, values):
    text = add_column("foo", values)
    with pytest.raises(ValueError, match=r"column 'foo' is ambiguous.*--dims"):
        fuse_text(text)
    assert fuse_text(text, ["x", "y"]) == EXPECTED


@pytest.mark.parametrize(
    "header",
    [
        *("index1_x,index_y", "t_x,t_y", "row,col", "p,q", "joint1,joint2", "mouse_x,mouse_y"),
        *(
            "index_mcp,thumb",
            "mass_kg,height (cm)",
            "range,bearing",
            "w,h",
            "centroid,eyelid",
            "x,x'",
            "θ,φ",
        ),
    ],
)
def test_coordinate_names_are_not_ambiguous(write_file, header):
    path = write_file(TABLE.replace("x,y", header))
    assert read_candidates(path).dims == tuple(header.split(","))


@pytest.mark.parametrize(
    ("name", "values"), [("particle", UNPATTERNED), ("objectness", np.divide(UNPATTERNED, 100))]
)
def test_unknown_name_beside_x_and_y_is_ambiguous(fuse_text, name, values):
    with pytest.raises(ValueError, match=f"'{name}' is ambiguous.*--dims"):
        fuse_text(add_column(name, values))
    assert fuse_text(add_column(name, values), ["x", "y"]) == EXPECTED


def test_unknown_name_with_measured_values_is_a_coordinate(write_file):
    path = write_file(add_column("hue", np.add(UNPATTERNED, 0.25)))
    assert read_candidates(path).dims == ("hue", "x", "y")


def test_counter_values_are_accepted_in_a_known_or_only_coordinate(write_file):
    assert read_candidates(write_file(add_column("z", range(8)))).dims == ("z", "x", "y")
    assert read_candidates(write_file("source,foo\na,1\nb,2\nc,3\n")).dims == ("foo",)


@pytest.mark.parametrize("seed", range(20))
def test_random_integer_coordinates_are_not_ambiguous(write_file, seed):
    rng = np.random.default_rng(seed)
    source_count, mode_count = rng.integers(2, 6, 2)
    rows = (
        f"{frame},s{source},{rng.integers(100)},{rng.integers(100)}"
        for frame, source, _ in np.ndindex(rng.integers(1, 30), source_count, mode_count)
    )
    path = write_file("\n".join(["frame,source,elbow,wrist", *rows]))
    assert read_candidates(path).dims == ("elbow", "wrist")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("confidence", ["high"] * 8),
        ("notes", ["ok", "2 peaks"] * 4),
        ("camera", ["red"] * 4 + ["blue"] * 4),
    ],
)
def test_annotation_column_is_skipped(fuse_text, name, values):
    with pytest.warns(UserWarning, match=f"skipped column '{name}'"):
        assert fuse_text(add_column(name, values)) == EXPECTED


@pytest.mark.parametrize("dims", [None, ["x"]])
@pytest.mark.parametrize("labels", [("first", "second"), (1, 2), ("a1.mp4", "a2.mp4")])
@pytest.mark.parametrize("name", ["video", "File Name", "session_id", "subject", "joint"])
def test_recordings_are_fused_separately(write_file, name, labels, dims):
    text = "{0},frame,source,x\n{1},0,a,10\n{2},0,a,50\n{1},0,b,12\n{2},0,b,52\n{2},1,b,7\n"
    candidates = read_candidates(write_file(text.format(name, *labels)), dims)
    actual = {frame: result.x[0] for frame, result, _ in candidates.fuse("max")}
    assert actual == {f"{labels[0]}/0": 11, f"{labels[1]}/0": 51, f"{labels[1]}/1": 7}


def test_constant_or_per_source_recording_column_does_not_split_frames(fuse_text):
    assert fuse_text(add_column("video", ["day1.mp4"] * 8)) == EXPECTED
    assert fuse_text(add_column("file", ["1.csv"] * 4 + ["2.csv"] * 4), ["x", "y"]) == EXPECTED
    with pytest.raises(ValueError, match=r"'file' is ambiguous.*--dims"):
        fuse_text(add_column("file", ["first"] * 4 + ["second"] * 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,source,x\nu,a,1\nu,b,2\nv,c,3\nv,d,4\n", "'video' is ambiguous"),
        ("video,source,x\nu,a,1\n,b,2\nv,a,3\n,b,4\n", "line 3, column 'video': .*empty"),
        ("frame,source,x\n0,a,1\nNA,b,2\n", "line 3, column 'frame': 'NA' marks a missing"),
        ("frame,source,x\n1,a,1\n1.000,b,2\n", "'1.000' may or may not be the same as '1'"),
        ("source,x\na,1\nA,2\n", "line 3.*'A' may or may not be the same as 'a'"),
        ('source,x\neye,1\n"eye\nblurred",2\n', "line 3.*line break"),
        ("source,x\ntotal,1\ntotal,2\nnose,5\n", "line 2.*'total' may be a name or a summary"),
        (TABLE + "Mean,1,2\n", "line 10.*'Mean' may be a name or a summary"),
    ],
)
def test_ambiguous_label_is_rejected(fuse_text, text, message):
    with pytest.raises(ValueError, match=message):
        fuse_text(text, ["x"])


@pytest.mark.parametrize(
    "spelling",
    [
        "Left Eye",
        "left\u2009eye",
        "left eye\0",
        "\x1b[32mleft eye\x1b[0m",
        "left  eye",
        "left_eye",
        "left-eye",
        "LeftEye",
        "left eye.",
        "left eye\u200b",
    ],
)
def test_spellings_of_a_source_are_merged(fuse_text, spelling):
    with pytest.warns(UserWarning, match="line 3.* as 'left eye'"):
        assert fuse_text(f"source,x\nleft eye,10\n{spelling},50\nnose,11\n") == [[10.5]]


def test_similar_labels_remain_distinct(write_file):
    sources = ["1_11", "11_1", "1", "-1", "1.5", "15", "shift-1", "shift1", "cam+", "cam-", "cam"]
    path = write_file("source,x\n" + "".join(f"{source},1\n" for source in sources))
    assert read_candidates(path).sources == sources


@pytest.mark.parametrize(
    "rows",
    [
        *(
            "Total,344,372",
            "TOTAL:,1,1",
            "Grand Total,,",
            "a Total,160,160",
            "Sum of all rows,344,372",
        ),
        *("Mean,43,46.5", "Average,43,47", "Count,8,8\nMin,10,10\nMax,90,90\nMedian,40,51"),
        "Std Dev,30.6,30.7",
        "a Average,40,40\nb Average,46,53",
    ],
)
def test_summary_rows_are_skipped(fuse_text, rows):
    with pytest.warns(UserWarning, match="line 10.*summary row"):
        assert fuse_text(TABLE + rows) == EXPECTED


@pytest.mark.parametrize(
    "rows",
    [
        "Total,,24",
        ",Mean,99",
        "Average,Average,1",
        "0,mean,2\n1,mean,10",
        "0 Total,,4\n1 Total,,20",
    ],
)
def test_summary_rows_of_frames_are_skipped(fuse_text, rows):
    with pytest.warns(UserWarning, match="line 6.*summary row"):
        assert fuse_text("frame,source,x\n0,a,1\n0,b,3\n1,a,9\n1,b,11\n" + rows) == [[2], [10]]


@pytest.mark.parametrize("spelling", ["**eye**", "'eye'", "`eye`", "<b>eye</b>&nbsp;"])
def test_markup_does_not_split_a_source(fuse_text, spelling):
    with pytest.warns(UserWarning, match="as 'eye'"):
        assert fuse_text(f"source,x\neye,1\n{spelling},40\nnose,3\n") == [[2]]


@pytest.mark.parametrize("label", ["**Total**", "# total", "-- TOTAL --", "Total général"])
def test_decorated_total_is_skipped(fuse_text, label):
    with pytest.warns(UserWarning, match="line 10.*summary row"):
        assert fuse_text(f"{TABLE}{label},344,372") == EXPECTED


@pytest.mark.parametrize("rows", ["Yhteensä,344,372", "Mean,43,46.5\nSEM,10.7,11.1\nN,8,8"])
def test_statistic_with_an_unknown_label_is_ambiguous(fuse_text, rows):
    with pytest.raises(ValueError, match=r"line 10.*may be a name or a summary"):
        fuse_text(TABLE + rows)


def test_summary_rows_of_recordings_are_skipped(fuse_text):
    text = "session,source,x\n1,a,1\n1,b,3\n1,Mean,2\n2,a,9\n2,b,11\n2,Mean,10\n"
    with pytest.warns(UserWarning, match=r"line 4.*summary row 'Mean' \(2 in all"):
        assert fuse_text(text, objective=of.Quorum(2)) == [[2], [10]]


def test_line_numbers_count_skipped_rows(fuse_text):
    with pytest.warns(UserWarning, match="summary"), pytest.raises(ValueError, match="line 4"):
        fuse_text("source,x\nTotal,9\na,1\nb,2 px\n")


@pytest.mark.parametrize(
    "sources",
    [
        ["mean", "median"],
        ["max", "overall", "ransac"],
        ["ransac", "mean", "mean"],
        ["gps", "total station"],
    ],
)
def test_source_may_have_the_name_of_a_statistic(write_file, sources):
    rows = (f"{source},{value}\n" for source, value in zip(sources, UNPATTERNED, strict=False))
    candidates = read_candidates(write_file("source,x\n" + "".join(rows)))
    assert candidates.sources == list(dict.fromkeys(sources))
