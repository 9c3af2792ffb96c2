import numpy as np
import pytest

from banasdr import io
from banasdr.flags import Reason

WORDS = [0x0080, 0x8000, 0x4000, 0x2000, 0x0805]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        "0x{:04X}".format,
        "{:04X}".format,
        "{:.1f}".format,
        lambda word: word.to_bytes(2).hex(" "),
        lambda word: word - 0x10000 * (word >= 0x8000),
    ],
)
def test_words_drop_doubt_and_are_marked_on_repair(spell, save, fill):
    lines = ["t,STAT,A:vm,A:va", *(f"{k},{spell(word)},5,20" for k, word in enumerate(WORDS)), f"6,{spell(0)},5,20"]
    export = io.open_export(save(lines))
    assert np.isnan(export.values[:5]).sum(1).tolist() == [0, 2, 0, 0, 0]
    assert (export.reasons[:5] == Reason.STATUS_WORD).tolist() == [[0, 0], [1, 1], [1, 1], [0, 1], [0, 0]]
    mended = [f"{k},{spell(0x0200)},1.25,1.25" for k in (1, 5)]
    assert fill(export).read_text().splitlines() == [*lines[:2], mended[0], *lines[3:6], mended[1], lines[6]]


def test_what_stays_unrepaired_never_passes_for_valid(save, tmp_path):
    export = io.open_export(save(["t,Status,A:vm,A:va", "0,0,5,20", "1,32768,9,9", "2,32768,9,9", "4,0,5,20"]))
    changed = np.zeros((5, 2), bool)
    changed[1, 0] = True
    io.write(export, np.full((5, 2), 5.5), changed, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[2:5] == ["1,512,5.5,", "2,32768,9,9", "3,32768,,"]


@pytest.mark.parametrize(
    ("head", "row", "lost"),
    [
        ("T1:vm,T10:vm,T10:STAT,T1:STAT", "5,5,0,32768", [1, 0]),
        ("Status,x:vm,Status,y:vm", "0,5,32768,5", [0, 1]),
        ("x:vm,Status,y:vm,Status", "5,0,5,32768", [0, 1]),
        ("[1] CO_A-PM1:ABBV,[2] CO_B-PM1:ABBV,[3] CO_B:ABBS,[4] CO_B:ABBD1", "5,5,32768,77", [0, 1]),
        ("A:vm,B:vm,C:STAT", "5,5,32768", [0, 0]),
        ("A:vm,Breaker Status", "5,32768", [0]),
    ],
)
def test_a_word_covers_its_own_pmu(head, row, lost, save):
    assert np.isnan(io.read(save([f"t,{head}", f"0,{row}", f"1,{row}"]))[0]).values.tolist() == lost


def test_a_position_is_no_status_word(save, fill):
    export = io.open_export(save(["t,Status,A:vm", "0,1,5", "1,1,", "2,0,5"]))
    assert fill(export).read_text().splitlines()[2] == "1,1,1.25"


def test_words_can_be_ignored(save):
    assert not np.isnan(io.read(save(["t,STAT,A:vm", "0,32768,5", "1,32768,6"]), status="none")).any()
