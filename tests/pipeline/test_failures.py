"""A failure loses nothing: no input, no permission, and no more than one line on the terminal."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest

from banasdr import FitError, InputError, load, read, recover
from banasdr.cli import main
from banasdr.cli.files import FileRepair

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these limits, modes and signals are POSIX's")


@pytest.fixture
def path(recording, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("banasdr.cli.recover.make_engine", lambda **options: line())
    data = recording(600)
    data.drop(data.index[50]).to_csv("in.csv")
    return tmp_path / "in.csv"


@pytest.mark.parametrize(
    "arguments", ["a.cfg --report a.dat", "a.dat --save a.cfg", "a.cfg -o a.dat", "a.cfg --report a.hdr"]
)
def test_no_output_lands_on_any_file_of_a_recording(arguments, path, capsys):
    for suffix in (".cfg", ".dat", ".hdr"):
        path.with_name("a" + suffix).write_text("mine")
    assert main(["recover", *arguments.split()]) == 2
    assert "never overwritten" in capsys.readouterr().err


def test_a_result_is_not_written_over_its_source(path, line, tmp_path):
    (link := tmp_path / "link.csv").symlink_to(path)
    recover(path, model=line()).save(saved := tmp_path / "saved.nc")
    for result, source in (
        (recover(path, model=line()), link),
        (recover(read(path), model=line()), path),
        (load(saved), saved),
    ):
        for write in (result.save, result.report):
            with pytest.raises(InputError, match="never overwritten"):
                write(source)


def test_writing_over_an_output_keeps_its_permissions_and_its_link(path, tmp_path):
    (private := tmp_path / "private.csv").touch(0o600)
    (tmp_path / "out.csv").symlink_to(private)
    assert main(["recover", "in.csv", "-o", "out.csv"]) == 0
    assert (private.stat().st_mode & 0o777, read(private).shape) == (0o600, (600, 6))


@pytest.mark.parametrize(
    "output", ["-o out.csv", "-o out.parquet", "-o out.xlsx", "-o out.nc", "-o out.csv.gz --save r.nc"]
)
def test_a_full_disk_gives_one_line_and_no_partial_file(output, path, tmp_path, capsys, monkeypatch):
    import resource

    monkeypatch.setattr("sys.dont_write_bytecode", True)  # a library's .pyc would be cut short, and stay so
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000 if "save" in output else 20_000, before[1]))
    try:
        status = main(["recover", "in.csv", *output.split()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (status, capsys.readouterr().err) == (2, f"banasdr: {output.split()[-1]}: File too large\n")
    whole = {"out.csv.gz", "out.changes.csv", "out.settings.json"} if "save" in output else set()
    assert {each.name for each in tmp_path.iterdir()} == {"in.csv", *whole}


def test_a_hang_up_leaves_no_file(path, tmp_path, monkeypatch):
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    monkeypatch.setattr(FileRepair, "_note", lambda *_: os.kill(os.getpid(), signal.SIGHUP))
    try:
        assert main(["recover", "in.csv"]) == 130
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert list(tmp_path.iterdir()) == [path]


def test_a_killed_worker_gives_one_line(path):
    @dataclass(frozen=True)
    class Mortal:
        frames = 200

        def __call__(self, problem):
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(FitError, match=r"^a worker process was killed[^\n]*$"):
        recover(path, model=Mortal(), workers=2)


def test_workers_end_with_their_parent():
    """They inherit its standard output, which therefore closes only when they have all gone."""
    script = (
        "import os, time; from banasdr.repair.workers import Workers; pool = Workers.start(0, 2);"
        "pool.submit(int).result(); pool.submit(time.sleep, 25); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=20)
    assert done.returncode == -signal.SIGKILL
