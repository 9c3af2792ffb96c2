"""What happens on a GPU, with the CPU standing in for one."""

import jax
import numpy as np
import pytest

import banasdr
from banasdr.inference import batching
from banasdr.inference.dynamics import DynamicsEngine
from banasdr.inference.paper import PaperEngine
from banasdr.repair.workers import Workers


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(batching, "BATCH", 3)
    monkeypatch.setattr("loky.get_reusable_executor", None)


def test_only_a_jax_engine_on_a_gpu_keeps_to_one_process(gpu, monkeypatch):
    workers = Workers.start(10**9, 4, engine=PaperEngine())
    assert workers.submit is None and workers.count == 1 and workers.in_step
    assert Workers.start(1, engine=DynamicsEngine()).in_step is None
    monkeypatch.undo()
    assert Workers.start(1, engine=PaperEngine()).in_step is None


def test_windows_of_one_shape_share_a_call_and_keep_their_results(request, monkeypatch):
    monkeypatch.setattr(PaperEngine, "frames", 100)
    data = np.sin(np.arange(330)[:, None] / 4 + [0, 1, 2]) + np.random.default_rng(0).normal(0, 0.05, (330, 3))
    data[20::40] = np.nan
    options = {"model": "paper", "window": 30, "steps": 3, "calibrate": False, "bad_data": "off"}
    alone, sizes, replies = banasdr.recover(data, **options), [], batching._replies
    request.getfixturevalue("gpu")
    monkeypatch.setattr(batching, "_replies", lambda group: sizes.append(len(group)) or replies(group))
    together = banasdr.recover(data, workers=4, **options)
    assert max(sizes) == 3 and len(together.fits) == 4
    np.testing.assert_allclose(together.repaired, alone.repaired, atol=1e-6)


def test_shapes_are_kept_apart_and_an_error_reaches_the_caller():
    double = jax.jit(lambda values: 2 * values)

    def task(size, rounds):
        values = np.ones(size)
        for _ in range(rounds):
            values = batching.call(double, (), values)
        return 1 / len(values) * values.sum()

    assert batching.in_step(task, [(2, 1), (3, 2), (2, 3), (2, 0)]) == [2, 4, 8, 1]
    with pytest.raises(ZeroDivisionError):
        batching.in_step(task, [(2, 2), (0, 1)])
