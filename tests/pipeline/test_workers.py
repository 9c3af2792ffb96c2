import os
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from banasdr import read, recover
from banasdr.cli import main
from banasdr.repair.options import make_engine


@pytest.fixture
def data(recording):
    data = recording(5 * make_engine().frames).iloc[:, :3].copy()
    data.iloc[50::400] = np.nan
    return data


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_processes_give_the_serial_result_from_an_unguarded_script(data, tmp_path):
    data.to_pickle(tmp_path / "data.pkl")
    (tmp_path / "script.py").write_text(
        "import banasdr, pandas\n"
        "print('started')\n"
        "banasdr.recover(pandas.read_pickle('data.pkl'), workers=2).repaired.to_pickle('repaired.pkl')\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "started\n"
    np.testing.assert_array_equal(np.load(tmp_path / "repaired.pkl", allow_pickle=True), recover(data).repaired)


def test_a_dask_backed_array_runs_on_the_current_cluster(data, client):
    lazy = xr.DataArray(data, dims=("time", "channel")).chunk(time=500)
    before = len(client.get_task_stream())
    result = recover(lazy)
    assert any("fit_window" in str(task["key"]) for task in client.get_task_stream()[before:])
    xr.testing.assert_identical(result.repaired, recover(lazy.compute()).repaired)


def test_a_batch_runs_on_a_scheduler(data, client, tmp_path, capsys):
    for name, part in (("a.csv", data), ("b.csv", data.iloc[:200].add_prefix("N"))):  # a copy would be joined
        part.to_csv(tmp_path / name)
    (tmp_path / "c.csv").touch()
    assert main(["recover", str(tmp_path), "-o", str(tmp_path / "out"), "--scheduler", client.scheduler.address]) == 2
    assert "Repaired 2 of 3 files." in capsys.readouterr().out
    for name in ("a.csv", "b.csv"):
        np.testing.assert_allclose(read(tmp_path / "out" / name), recover(tmp_path / name).repaired, rtol=1e-8)


def test_the_result_is_the_serial_one_when_a_worker_dies(data, client, tmp_path):
    engine, marker = make_engine(), tmp_path / "died"

    class Mortal:
        frames, joins = engine.frames, engine.joins

        def __call__(self, problem):
            if problem.seed == 0 and not marker.exists():
                marker.touch()
                os._exit(1)
            return engine(problem)

    result = recover(data, model=Mortal(), client=client)
    assert marker.exists()
    np.testing.assert_array_equal(result.repaired, recover(data).repaired)
