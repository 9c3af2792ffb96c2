import pytest

import banasdr


def test_the_reproduction_reuses_its_results_until_told_to_redo_them(tmp_path, monkeypatch):
    from benchmarks.reproduce import tables, trials

    def run(redo=()):
        bench = trials.Bench(tmp_path, trials.simulated_event(), ["am-fiht", "line"], redo, quick=True)
        return tables.recorded(bench, "II")

    first = run()
    errors = {row.split("|")[1].strip(): float(row.split("|")[2]) for row in first.splitlines()[4:]}
    assert errors["am-fiht"] < errors["line"] / 2 and "0.006" in first
    monkeypatch.setattr(banasdr, "recover", None)
    assert run() == first
    with pytest.raises(TypeError):
        run(redo=["line"])
