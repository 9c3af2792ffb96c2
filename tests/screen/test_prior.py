"""The shipped networks belong to the prior and the features in this tree, and training can make them again."""

import numpy as np
import pytest

from banasdr.prepare.screen import gross
from benchmarks import screen, train_screen


@pytest.mark.slow
def test_the_probabilities_are_calibrated_on_fresh_draws():
    probability, bad = screen.draws(300, seed=7)
    sure, clear = probability >= 0.9, probability < 0.1
    assert bad[sure].mean() > 0.98
    assert bad[clear].mean() < 0.01
    assert abs(bad[~sure & ~clear].mean() - probability[~sure & ~clear].mean()) < 0.15
    assert sure[bad].mean() > 0.85


@pytest.mark.slow
def test_training_is_seeded_and_learns(monkeypatch):
    monkeypatch.setattr(train_screen, "SHARD", 60)
    monkeypatch.setattr(train_screen, "EPOCHS", 150)
    (table, labels, weights), (again, *_) = (train_screen.examples([], 0, seed=1)[0] for _ in range(2))
    np.testing.assert_array_equal(table, again)
    network = train_screen.fit(table, labels, weights, np.random.default_rng(0))
    assert [layer.shape for layer in network] == [layer.shape for layer in gross.trained()[0]]
    assert ((gross.log_odds(network, table.T.astype(np.float32)) > 0) != labels).mean() < labels.mean() / 4
