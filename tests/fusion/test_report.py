"""The report of a search, and the warning at the default work limit."""

import pickle
import warnings
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest

import orthofuse as of
from orthofuse import _core
from orthofuse.cli import main
from orthofuse.io.candidates import read_candidates

HARD_MODES = np.random.default_rng(0).random((12, 30, 6))
HARD = [of.Estimate(modes) for modes in HARD_MODES]
CHAIN = [of.Estimate([[10 * index] * 2], [index, index + 1]) for index in range(5)]


@pytest.mark.parametrize(
    ("estimates", "objective", "options", "termination", "status"),
    [
        (HARD, "max", {}, "optimal", "optimal"),
        (HARD, "max", {"time_limit": 0}, "time_limit", "limit"),
        (HARD, "max", {"node_limit": 2}, "node_limit", "limit"),
        ([of.Estimate([])], "max", {}, "too_few_estimates", "no_agreement"),
        (CHAIN, "median", {}, "disconnected_inliers", "no_agreement"),
        (CHAIN, of.Mixture(1, background=2), {}, "below_background", "no_agreement"),
    ],
)
def test_the_termination_refines_the_status(estimates, objective, options, termination, status):
    result = of.fuse(estimates, objective, **options)
    assert result.report.termination is of.Termination(termination)
    assert result.status is of.Status(status)


def test_the_phases_sum_to_the_totals():
    result = of.fuse(HARD, "max")
    report = result.report
    assert report.method in {"boxes", "clique", "tree"}
    assert list(report.phase_seconds) == ["setup", "prefilter", "search", "heuristics"]
    assert result.nodes == report.nodes == sum(report.phase_nodes.values()) > 0
    assert report.work == sum(report.phase_work.values()) > report.nodes
    assert report.seconds == sum(report.phase_seconds.values()) > 0
    assert pickle.loads(pickle.dumps(result)).report == report
    lines = str(report).splitlines()
    assert lines[:2] == ["termination: optimal", f"method: {report.method}"]
    assert lines[-1].split()[:3] == ["total", f"{report.nodes:,}", f"{report.work:,}"]


@pytest.mark.parametrize("convert", [np.asarray, da.from_array], ids=["in memory", "lazy"])
def test_a_batch_reports_each_frame(convert):
    modes = np.stack([HARD_MODES, HARD_MODES * np.nan, HARD_MODES])
    report = of.fuse_batch(convert(modes), "max", node_limit=5).report
    expected = of.fuse(HARD, "max", node_limit=5).report
    assert report.termination.tolist() == ["node_limit", "too_few_estimates", "node_limit"]
    assert report.method.tolist() == [expected.method, "", expected.method]
    assert (
        report.phase_work["search"].tolist()
        == np.multiply([1, 0, 1], expected.phase_work["search"]).tolist()
    )
    assert str(report).startswith("termination: 2 node_limit, 1 too_few_estimates\n")


def test_top_k_and_reference_results_have_reports():
    results = of.fuse_top(HARD[:3], "max", 3, separation=0.1)
    assert [(result.report.termination, result.report.work > 0) for result in results] == [
        ("optimal", True)
    ] * 3
    assert of.algorithm1(CHAIN).report.method == "algorithm1"
    assert of.multichromatic_pair(CHAIN).report.method == "pairs"


def test_the_default_work_limit_stops_a_search_and_warns():
    """Of the searches, this reaches the limit in the least time: it scans dims for shared ones."""
    estimates = [
        of.Estimate(np.zeros((1, 60_000)), range(start, start + 60_000)) for start in (0, 0, 60_000)
    ]
    estimates += [of.Estimate(np.ones((1, 60_000)))]
    with pytest.warns(of.WorkLimitWarning, match="time_limit") as records:
        pair = of.multichromatic_pair(estimates)
    assert (pair.status, pair.report.termination) == ("limit", "work_limit")
    assert [record.filename for record in records] == [__file__]


@pytest.fixture
def lower_work_limit(monkeypatch):
    """Make the core report its node limit as the work limit, which takes ten seconds to reach."""

    def relabel(solution):
        fields = {name: getattr(solution, name) for name in dir(solution) if name[0] != "_"}
        fields["report"] = solution.report.replace(b"node_limit", b"work_limit")
        return SimpleNamespace(**fields)

    def relabel_batch(fields):
        records = fields["_report_record"]
        records.flat = list(records.tobytes().replace(b"node_limit", b"work_limit"))
        return fields

    fuse, fuse_top, fuse_batch = _core.fuse, _core.fuse_top, _core.fuse_batch
    monkeypatch.setattr(_core, "fuse", lambda *args: relabel(fuse(*args)))
    monkeypatch.setattr(_core, "fuse_batch", lambda *args: relabel_batch(fuse_batch(*args)))
    monkeypatch.setattr(
        _core, "fuse_top", lambda *args: (list(map(relabel, fuse_top(*args)[0])), "work_limit")
    )


@pytest.fixture
def table_path(tmp_path):
    rows = [
        f"{frame},s{source},{','.join(map(str, mode))}"
        for frame in range(40)
        for source, modes in enumerate(HARD_MODES)
        for mode in modes
    ]
    path = tmp_path / "table.csv"
    path.write_text("\n".join(["frame,source,a,b,c,d,e,f", *rows]))
    return path


FRAMES = np.stack([HARD_MODES] * 40)
CALLS = {
    "fuse": lambda _: of.fuse(HARD, "max", node_limit=1),
    "top-k": lambda _: of.fuse_top(HARD, "max", 3, 0.1, node_limit=1),
    "batch": lambda _: of.fuse_batch(FRAMES, "max", node_limit=1),
    "lazy": lambda _: of.fuse_batch(da.from_array(FRAMES, 10), "max", node_limit=1).compute(),
    "ragged": lambda _: of.fuse_ragged(
        FRAMES.reshape(-1, 6), "max", np.arange(481) * 30, np.arange(41) * 12, node_limit=1
    ),
    "table": lambda path: list(read_candidates(path).fuse("max", node_limit=1)),
}


@pytest.mark.parametrize("call", CALLS)
def test_an_explicit_limit_gives_no_work_limit_warning(call, table_path):
    with warnings.catch_warnings(record=True, action="always") as records:
        CALLS[call](table_path)
    assert of.WorkLimitWarning not in [record.category for record in records]


@pytest.mark.usefixtures("lower_work_limit")
@pytest.mark.parametrize("call", CALLS)
def test_a_call_warns_once_at_the_work_limit(call, table_path, monkeypatch):
    monkeypatch.setattr("orthofuse.fusion.batch._BLOCK_VALUES", 1)
    with pytest.warns(of.WorkLimitWarning, match="time_limit") as records:
        CALLS[call](table_path)
    assert [record.filename for record in records] == [__file__]


@pytest.mark.usefixtures("lower_work_limit")
def test_the_command_names_its_flag_once(table_path, capsys):
    assert main(["fuse", str(table_path), "--objective", "max", "--node-limit", "1"]) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert (warning.count("--time-limit"), warning.count("time_limit")) == (1, 0)
