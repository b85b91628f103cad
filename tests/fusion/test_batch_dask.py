"""`fuse_batch` on Dask arrays."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import orthofuse as of
from tests.support.fusion.comparison import assert_results_equal
from tests.support.fusion.problems import BATCH_DIMS, generate_batch


@pytest.mark.parametrize("lazy_modes", [True, False])
def test_results_are_lazy_and_chunked_by_frame(lazy_modes):
    modes, weights = generate_batch()
    lazy = of.fuse_batch(
        da.from_array(modes, (15, 2, 4, 1)) if lazy_modes else modes,
        of.Consensus(1),
        BATCH_DIMS,
        da.from_array(weights, (7 if lazy_modes else 15, 5, 3)),
    )
    expected = of.fuse_batch(modes, of.Consensus(1), BATCH_DIMS, weights)
    assert lazy.box.chunks == ((15, 15, 10), (2,), (2,))
    assert lazy.dims == ("x", "y")
    np.testing.assert_equal(lazy.status.compute(), expected.status)
    assert_results_equal(lazy.compute(), expected)
    assert_results_equal(lazy[20], expected[20])


def test_invalid_options_raise_eagerly_and_invalid_data_raises_with_its_frame():
    modes = np.ones((30, 3, 4, 2))
    modes[25, 1, 0, 0] = np.inf
    with pytest.raises(ValueError, match=r"(?i)quorum.*9"):
        of.fuse_batch(da.from_array(modes, 10), of.Quorum(9))
    lazy = of.fuse_batch(da.from_array(modes, 10), "max")
    with pytest.raises(ValueError, match="frame 25: estimate 1"):
        lazy.compute()


def test_a_lazy_batch_copies_its_arguments():
    modes, weights = generate_batch()
    dims, tolerance = [list(names) for names in BATCH_DIMS], np.array(2.0)
    options = {
        "objective": of.Consensus(tolerance),
        "dims": dims,
        "weights": weights,
        "required": np.zeros(5, bool),
        "scale": np.ones(2),
        "period": {"x": 10},
        "node_limit": np.array(1000),
    }
    expected = of.fuse_batch(modes, **options | {"objective": of.Consensus(2)})
    lazy = of.fuse_batch(da.from_array(modes, 10), **options)
    dims[0].reverse()
    tolerance[()], weights[:], options["required"][:], options["scale"][0] = 0, 1, True, 100
    options["period"]["x"], options["node_limit"][()] = 1, 0
    assert_results_equal(lazy.compute(), expected)


@pytest.mark.parametrize("name", ["modes", "weights"])
def test_unknown_chunk_sizes_raise_with_the_remedy(name):
    arrays = {"modes": da.ones((40, 3, 4, 2)), "weights": da.ones((40, 3, 4))}
    arrays[name] = arrays[name][da.ones(40, dtype=bool)]
    with pytest.raises(ValueError, match=f"^{name} has chunks of unknown.*compute_chunk_sizes"):
        of.fuse_batch(objective="max", **arrays)


def test_a_killed_worker_loses_no_frame(tmp_path):
    marker = tmp_path / "killed"

    def kill_worker_once(block, block_id):
        if block_id[0] == 5 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    modes, weights = generate_batch(600)
    chunks = da.from_array(modes, (50, -1, -1, -1)).map_blocks(kill_worker_once, meta=modes[:0])
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster,
        Client(cluster),
    ):
        frames = of.fuse_batch(chunks, "median", BATCH_DIMS, weights).compute()
    assert int(marker.read_text()) != os.getpid()
    assert_results_equal(frames, of.fuse_batch(modes, "median", BATCH_DIMS, weights))
