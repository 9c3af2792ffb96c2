"""Time and memory of reading, inspecting and writing each format, at several sizes, beside pandas.

    python benchmarks/formats.py [--minutes 2 20] [--channels 100] [--formats .csv long.csv] [--jobs read pass]

The recording has 30 frames a second, and lacks 1% of its cells and a few rows. Each job runs in a process of its own,
and its time leaves out starting Python and importing. "pass" opens the file, reads it in blocks, fills every gap with
a constant and writes it again in its own format: all of a repair but the fit.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.io
import xarray as xr

from banasdr import io
from banasdr.diagnostics.inspection import inspect

START = np.datetime64("2024-03-01", "ms")


def simulate(minutes: float, width: int) -> pd.DataFrame:
    rng, frame = np.random.default_rng(0), np.arange(round(minutes * 1800))
    frame = frame[rng.random(frame.size) > 0.002]
    values = np.resize([200.0, 100, 250, -100, 60], width) + np.sin(frame / 20)[:, None]
    values = (values + rng.normal(0, 0.01, values.shape)).round(5)
    values[rng.random(values.shape) < 0.008] = np.nan
    names = [f"PMU{j // 5}:{('vm', 'va', 'im', 'ia', 'f')[j % 5]}" for j in range(width)]
    return pd.DataFrame(values, pd.Index(START + np.rint(frame * 1000 / 30).astype("m8[ms]"), name="time"), names)


def write_csv(data: pd.DataFrame, path: Path) -> None:
    pyarrow.csv.write_csv(
        pa.Table.from_pandas(data.reset_index()), path, pyarrow.csv.WriteOptions(quoting_style="none")
    )


def convert(data: pd.DataFrame, path: Path) -> None:
    write_csv(data, text := path.with_name("plain.csv"))
    export = io.open_export(text)
    io.write(export, export.values, np.zeros(export.values.shape), path)


def write_comtrade(data: pd.DataFrame, path: Path) -> None:
    kind, width = path.stem.upper(), data.shape[1]
    lines = [
        *("Grid,1,1999", f"{width},{width}A,0D"),
        *(f"{k + 1},{name},,,,0.01,0,0,-32767,32767,1,1,P" for k, name in enumerate(data)),
        *("60", "0", f"0,{len(data)}", *["01/03/2024,00:00:00.000000"] * 2, kind, "1\n"),
    ]
    path.write_text("\n".join(lines))
    rows = np.zeros(len(data), [("n", "<u4"), ("t", "<u4"), ("analog", "<i2", width)])
    rows["n"], rows["t"] = np.arange(len(data)) + 1, (data.index.to_numpy() - START) / np.timedelta64(1, "us") % 2**32
    stored = (data * 100).round().fillna(-32768 if kind == "BINARY" else 99999).to_numpy()
    if kind == "BINARY":
        rows["analog"] = stored
        path.with_suffix(".dat").write_bytes(rows.tobytes())
    else:
        np.savetxt(path.with_suffix(".dat"), np.c_[rows["n"], rows["t"], stored], "%d", ",")


def write_matlab(data: pd.DataFrame, path: Path) -> None:
    seconds = (data.index.to_numpy() - START) / np.timedelta64(1, "s")
    scipy.io.savemat(path, {"t": seconds, "data": data.to_numpy(), "names": data.columns.to_numpy(object)})


FORMATS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": write_csv,
    ".csv.gz": convert,
    "long.csv": lambda data, path: write_csv(data.rename_axis(columns="tag").stack().dropna().to_frame("value"), path),
    ".parquet": lambda data, path: data.reset_index().to_parquet(path),
    ".nc": lambda data, path: xr.DataArray(data.rename_axis(columns="tag"), name="x").to_netcdf(
        path, engine="h5netcdf"
    ),
    "variables.nc": lambda data, path: data.to_xarray().to_netcdf(path, engine="h5netcdf"),
    ".mat": write_matlab,
    "ascii.cfg": write_comtrade,
    "binary.cfg": write_comtrade,
    ".xlsx": convert,
}


def pass_through(path: Path) -> None:
    export = io.open_export(path)
    with io.open_writer(export, path.with_name(f"out{path.name}")) as writer:
        for _, values, _ in export.blocks():
            writer.write(np.nan_to_num(values, nan=np.pi), np.isnan(values))


JOBS: dict[str, Callable[[Path], object]] = {
    "read": lambda path: io.open_export(path).values,
    "inspect": lambda path: inspect(io.open_export(path)).to_text(),
    "pass": pass_through,
    "pandas read": pd.read_csv,
    "pandas job": lambda path: pd.read_csv(path, index_col=0).interpolate().to_csv(path.with_name("pandas.csv")),
}


def make(name: str, minutes: float, width: int, path: Path) -> None:
    FORMATS[name](simulate(minutes, width), path)


def measure(job: str, path: Path) -> str:
    start = time.perf_counter()
    JOBS[job](path)
    return f"{job} {time.perf_counter() - start:.2f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 20])
    parser.add_argument("--channels", type=int, default=100)
    parser.add_argument("--formats", nargs="+", default=list(FORMATS), choices=FORMATS)
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name in arguments.formats:
            for minutes in arguments.minutes:
                with tempfile.TemporaryDirectory() as scratch:
                    path = Path(scratch, name if name[0] != "." else f"wide{name}")
                    fresh.submit(make, name, minutes, arguments.channels, path).result()
                    jobs = [job for job in arguments.jobs if name == ".csv" or "pandas" not in job]
                    figures = "; ".join(fresh.submit(measure, job, path).result() for job in jobs)
                    print(f"{name}, {minutes:g} min: {figures}", flush=True)


if __name__ == "__main__":
    main()
