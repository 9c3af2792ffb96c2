"""What a repair does with the screen's verdicts, and with the user's own."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import banasdr
from banasdr import InputError, recover, simulate
from banasdr.cli import main
from banasdr.flags import Flag, Reason
from banasdr.inference.dynamics import DynamicsEngine


@pytest.fixture
def data():
    return simulate.grid(20, 3, events=())


def wrapped(degrees):
    return (degrees + 180) % 360 - 180


def between(frame):
    return wrapped(frame["Bus2:va"] - frame["Bus2:ia"])


def turned(data, rows, degrees):
    damaged = data.copy()
    damaged.iloc[rows, [6, 8]] = wrapped(data.iloc[rows, [6, 8]] + degrees)
    return damaged


@dataclass(frozen=True)
class Zealous(DynamicsEngine):
    """It calls every reading bad that lies far from its channel's middle, events and all."""

    def __call__(self, problem):
        far = abs(problem.readings - np.nanmedian(problem.readings, axis=0)) > 3
        return replace(super().__call__(problem), bad_probability=1.0 * far)


@pytest.mark.parametrize("kind", ["fault", "generator", "line"])
@pytest.mark.parametrize("model", [Zealous(), "sap"], ids=["zealous", "sap"])
def test_the_veto_keeps_an_event_from_any_engine(kind, model):
    data = simulate.grid(10, 3, events=[simulate.Event(kind, 5)])
    data.iloc[40, 0] = np.nan
    result = recover(data, model=model)
    assert not result.bad.any(axis=None)
    np.testing.assert_array_equal(result.repaired[data.notna()], data)


def test_the_veto_lets_an_engine_replace_a_plain_spike(data, monkeypatch):
    monkeypatch.setattr("banasdr.prepare.screen.gross.candidates", lambda *_: np.empty(0, int))
    data.iloc[300, 0] += 20
    assert not recover(data).bad.any(axis=None)
    assert recover(data, model=Zealous()).flags.iloc[300, 0] == Flag.CORRECTED


@pytest.mark.parametrize(("fault", "flag"), [("zeros", 2), ("frozen", 2), ("dead bus", 0)])
@pytest.mark.parametrize("start", [1795, 3590])
def test_a_stall_keeps_its_verdict_from_chunk_to_chunk(recording, line, monkeypatch, fault, flag, start):
    data, columns = recording(12_000), ["A:vm", "A:va", "A:f"]
    data.iloc[start:11_000, :3] = data.iloc[start - 1, :3].to_numpy() * (fault == "frozen")
    if fault == "dead bus":
        data.iloc[start - 3 : start, 0] *= [0.7, 0.4, 0.1]
    whole = recover(data, model=line(), bad_data="flag")
    monkeypatch.setattr("banasdr.repair.screening._CELLS", 1)
    chunked = recover(data, model=line(), bad_data="flag")
    pd.testing.assert_frame_equal(chunked.bad_probability, whole.bad_probability)
    assert chunked.bad.sum().sum() == chunked.bad[columns].sum().sum() == 3 * (11_000 - start) * bool(flag)


def test_a_clock_fault_is_turned_back_as_one_rotation(data):
    result = recover(turned(data, slice(300, 330), 5.6))
    assert (result.reasons.iloc[300:330, [6, 8]] == Reason.CLOCK_FAULT).all(axis=None)
    assert abs(wrapped(result.repaired - data)[["Bus2:va", "Bus2:ia"]]).max(axis=None) < 0.1
    np.testing.assert_allclose(between(result.repaired), between(data), atol=1e-9)
    draws = result.sample(20).values
    np.testing.assert_allclose(wrapped(draws[..., 6] - draws[..., 8]), [between(data)] * 20, atol=1e-9)
    assert draws[:, 315, 6].std() > 0


@pytest.mark.parametrize("lag", [0, 10, 30])
@pytest.mark.parametrize("length", [8, 100, 250])
def test_a_stream_corrects_neither_a_clock_s_jump_nor_its_return(data, lag, length):
    damaged = turned(data, slice(200, 200 + length), 5.6)
    damaged.iloc[[200, 200 + length], 9] += [0.47, -0.47]
    stream = banasdr.Stream(data.columns, lag=lag)
    assert not stream.push(damaged).flags.any()


def test_a_fill_beside_a_doubted_reading_allows_for_both_answers(data):
    truth = data.iloc[301, 0]
    data.iloc[300, :5] += [3, -2, 40, 5, 0.2]  # one odd frame on a PMU, which the veto keeps
    data.iloc[301, 0] = np.nan
    result = recover(data)
    assert (result.flags.iloc[300, 0], result.reasons.iloc[300, 0]) == (Flag.KEPT, Reason.SPIKE)
    lower, upper = (bound.iloc[301, 0] for bound in result.interval(0.9))
    assert lower < truth < truth + 1.4 < upper
    assert result.sample(400)[:, 301, 0].std() == pytest.approx(result.std.iloc[301, 0], rel=0.2)


def test_the_summary_the_report_and_inspect_agree(data, tmp_path, capsys):
    rng = np.random.default_rng(0)
    data.iloc[:, :3] += (rng.random((600, 3)) < 0.33) * rng.uniform(3, 10, (600, 3)) * [0.3, 5, 10]
    data.iloc[100:130, 10] += 20
    data["Bus3:STAT"] = np.where(np.arange(600) // 10 == 50, 0x4000, 0)
    data.to_csv(tmp_path / "in.csv")
    assert main(["inspect", str(tmp_path / "in.csv"), "--json"]) == 0
    found, result = json.loads(capsys.readouterr().out), recover(tmp_path / "in.csv")
    for ours, theirs in (("corrected", "suspect"), ("doubtful", "doubtful")):
        assert result.summary()[ours].tolist() == [channel[theirs] for channel in found["channels"]]
    assert found["suspect"] > 550
    assert found["doubtful_by_reason"].items() >= {"offset": 30, "status_word": 50}.items()
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in (repr(result), page):
        assert f"Doubted but kept {found['doubtful']} cells" in text
        assert found["warnings"][0] in text
    assert f"Use with care: {found['doubtful']} readings in doubt" in page


def test_nothing_says_all_clear_of_readings_that_were_not_checked(data):
    assert "No gaps and no bad readings" in repr(recover(data))
    assert "not checked" in repr(recover(data, bad_data="off"))


@pytest.mark.parametrize("bad_data", ["correct", "off"])
def test_a_rejected_span_is_replaced(data, tmp_path, bad_data):
    damaged = data.copy()
    damaged.iloc[300:331, 5] += np.linspace(0, 1, 31)
    result = recover(damaged, reject=("Bus2", 10, 11), bad_data=bad_data)
    expected = pd.DataFrame(0, data.index, data.columns, np.uint8)
    expected.iloc[300:331, 5:10] = Reason.REJECTED
    pd.testing.assert_frame_equal(result.reasons, expected)
    assert abs(result.repaired - data)["Bus2:vm"].max() < 0.2
    result.save(tmp_path / "saved.nc")
    assert banasdr.load(tmp_path / "saved.nc").settings.reject == result.settings.reject


def test_the_command_rejects_too(data, tmp_path):
    data.to_csv(tmp_path / "in.csv")
    assert main(["recover", str(tmp_path / "in.csv"), "--reject", "Bus2:vm", "10", "11"]) == 0
    changes = pd.read_csv(tmp_path / "in.repaired.changes.csv")
    assert (changes.frame.tolist(), set(changes.reason)) == (list(range(300, 331)), {"rejected"})


@pytest.mark.parametrize(
    "options",
    [
        {"reject": "Bus2"},
        {"reject": ("Bus9", 1, 2)},
        {"reject": ("Bus2", 90, 99)},
        {"reject": ("Bus2", 1, 3), "protect": (2, 4)},
    ],
)
def test_a_rejection_that_cannot_be_meant_is_refused(data, options):
    with pytest.raises(InputError, match="reject"):
        recover(data, **options)


@pytest.mark.parametrize("source", ["file", "frame"])
def test_lost_sync_is_doubted_and_repaired_on_request(data, tmp_path, source):
    damaged = turned(data, slice(300, 360), np.linspace(0, 8, 60)[:, None])
    damaged["Bus2:STAT"] = np.where(np.arange(600) // 60 == 5, 0x2000, 0)
    damaged.to_csv(tmp_path / "in.csv")
    kept, result = (
        recover(tmp_path / "in.csv" if source == "file" else damaged, sync_lost=each) for each in ("keep", "repair")
    )
    assert (kept.summary().doubtful.sum(), kept.summary().corrected.sum()) == (120, 0)
    repaired = pd.DataFrame(np.asarray(result.repaired)[:, :15], data.index, data.columns)
    assert result.summary().corrected.sum() == 120
    assert abs(wrapped(repaired - data))["Bus2:va"].max() < 0.3
    np.testing.assert_allclose(between(repaired), between(data), atol=1e-9)


@pytest.mark.parametrize("spell", [int, "0x{:04X}".format, {0: "Good", 0x8000: "Bad", 0x4000: "Suspect"}.get])
@pytest.mark.parametrize("options", [{}, {"missing": -1}, {"status": "none", "missing": "none"}])
def test_a_dataframe_means_what_its_file_does(data, tmp_path, spell, options):
    data.iloc[100:110, 0], data.iloc[150, 2], data.iloc[200:204, 7], data.iloc[250, 4] = -9999, -3.4e38, -1, 0
    words = np.zeros(600, int)
    words[300:320], words[400:405] = 0x8000, 0x4000
    if "status" in options:
        data.iloc[150, 2] = np.nan
    else:
        data.insert(10, "Bus2:STAT", list(map(spell, words)))
    data.drop(data.index[50]).to_csv(path := tmp_path / "in.csv")
    frame = pd.read_csv(path, index_col=0)
    ours, theirs = recover(frame, **options), recover(path, **options)
    for name in ("flags", "reasons", "repaired"):
        expected = getattr(theirs, name).to_pandas()
        np.testing.assert_allclose(getattr(ours, name)[expected.columns], expected.drop(expected.index[50]), rtol=1e-9)
    assert (ours.reasons.iloc[104, 0] == Reason.MISSING_MARKER) == ("status" not in options)
    assert (ours.flags.iloc[305, 5] == Flag.FILLED) == ("status" not in options)
    pd.testing.assert_frame_equal(ours.repaired.filter(like="STAT"), frame.filter(like="STAT"))


def test_a_file_s_dead_bus_keeps_its_frequency_of_zero(data, tmp_path):
    data.iloc[297:300, 5] *= [0.7, 0.4, 0.1]
    data.iloc[300:400, 5:10] = 0
    data.iloc[100:105, 4] = 0
    data.to_csv(tmp_path / "in.csv")
    assert np.argwhere(recover(tmp_path / "in.csv").flags.values).tolist() == [[row, 4] for row in range(100, 105)]
