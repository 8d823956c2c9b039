"""Timing, tables, plots, files and the benchmark-performance command. No test reads a clock."""

import argparse
import itertools
import json
import math
import os
import pickle
import types

import jax
import numpy as np
import pytest

import ranvier
from ranvier import BenchmarkConfig, BenchmarkRecord, BenchmarkResult
from ranvier._cli import benchmark_performance
from ranvier.compat.benchmark import files, timing


def record(backend, label, ms, n):
    ok = not math.isnan(ms)
    error = None if ok else "two\nlines"
    return BenchmarkRecord("cpu", backend, label, ms, ms / 4, ms / 2, None, ok, error, {}, {"n": n})


RESULT = BenchmarkResult(
    [
        record("a", "large", 8.0, 100),
        record("b", "large", 2.0, 100),
        record("a", "small", 1.0, 20),
        record("b", "small", 4.0, 20),
        record("c", "small", math.nan, 20),
    ],
    "op",
)


def use_clock(monkeypatch, ticks):
    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=iter(ticks).__next__))


def test_statistics_are_seconds_per_call(monkeypatch):
    use_clock(monkeypatch, [0, 2, 10, 16])
    calls = itertools.count(1)
    timed = ranvier.benchmark_function(lambda k: k * next(calls), 3, 2, 2, data=(10,))
    assert timed == (2, 1, 1, 3, 70)
    with pytest.raises(ValueError, match="n_runs must be at least 1"):
        ranvier.benchmark_function(print, 0, 0)


def operation(name="timed"):
    op = ranvier.XLACustomKernel(name)
    op.def_kernel("wrong", "cpu", lambda scale, **_: lambda x: [x * scale + 1])
    op.def_kernel("right", "cpu", lambda scale, **_: lambda x: [x * scale], asdefault=True)
    op.def_kernel("also", "cpu", lambda scale, **_: lambda x: [scale * x])
    op.def_kernel("broken", "cpu", lambda **_: 1 / 0)
    op.def_call(lambda x, size, **kwargs: op(x[:size], outs=x[:size], **kwargs))
    config = BenchmarkConfig("tiny", (np.ones(3, np.float32), 2), {"scale": 2}, {"n": 3})
    op.def_benchmark_data(lambda platform: [config])
    return op


def test_wrong_and_broken_backends_are_failures():
    op = operation()
    records = op.benchmark(platform="cpu", n_warmup=0, n_runs=1).records
    outcomes = [(r.backend, r.success) for r in records]
    assert outcomes == [("right", True), ("wrong", False), ("also", True), ("broken", False)]
    assert "differ from those of 'right'" in records[1].error
    assert "ZeroDivisionError" in records[3].error
    assert (records[0].label, records[0].kernel_kwargs) == ("tiny", {"scale": 2})
    pair = {"platform": "cpu", "n_runs": 1, "backends": ["wrong", "right"], "catch_errors": False}
    assert len(op.benchmark(compare_results=False, **pair).records) == 2
    with pytest.raises(ranvier.KernelExecutionError, match="differ"):
        op.benchmark(**pair)


def test_benchmark_needs_data_and_known_backends():
    op = ranvier.XLACustomKernel("untimed")
    op.def_call(print)
    with pytest.raises(ranvier.BenchmarkDataFnNotProvidedError):
        op.benchmark(platform="cpu")
    with pytest.raises(ValueError, match=r"cannot benchmark \['typo'\]"):
        operation().benchmark(platform="cpu", backends=["typo"])


def test_put_args_moves_only_arrays():
    config = BenchmarkConfig("c", (np.ones(2), 3, "text"))
    array, *rest = config.put_args().args
    assert isinstance(array, jax.Array) and rest == [3, "text"]
    assert isinstance(config.args[0], np.ndarray)


def test_fastest_skips_failures():
    assert [RESULT.fastest(label).mean_ms for label in (None, "large")] == [1, 2]
    assert RESULT.fastest("absent") is None


def printed(capsys, *columns, **options):
    RESULT.print(**options)
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if "|" in line]
    header, *rows = ([cell.strip() for cell in row] for row in rows)
    return [" ".join(row[header.index(name)] for name in columns).strip() for row in rows]


def test_tables_sort_group_and_compare(capsys):
    assert printed(capsys, "mean_ms", "best") == ["8", "2 *", "1 *", "4", "FAILED"]
    assert printed(capsys, "mean_ms", sort_by="mean_ms") == ["1", "2", "4", "8", "FAILED"]
    by_backend = printed(capsys, "n", "best", group_by="backend", sort_by="n")
    assert by_backend == ["20 *", "100", "20", "100 *", "20"]
    speedups = ["1.00x", "4.00x", "1.00x", "0.25x", ""]
    assert printed(capsys, "speedup", compare_by="backend == 'a'") == speedups
    assert printed(capsys, "vs_a", vary_by="backend", speedup_vs="a") == speedups
    one_baseline = printed(capsys, "speedup", compare_by=lambda row: row["mean_ms"] == 8)
    assert one_baseline == ["1.00x", "4.00x", "8.00x", "2.00x", ""]
    by_size = printed(capsys, "n", "vs_20", order_by=["backend", "n"], speedup_vs=20)
    assert by_size == ["20 1.00x", "100 0.12x", "20 1.00x", "100 2.00x", "20"]
    assert str(RESULT).endswith(r"small [c]: 'two\nlines'")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort_by": "size"}, "no column 'size'"),
        ({"speedup_vs": "z"}, "No record is the baseline"),
        ({"compare_by": "print('ran')"}, "pass a function"),
        ({"compare_by": "n == print('ran')"}, "pass a function"),
    ],
)
def test_bad_table_options_are_refused_and_never_run(options, message, capsys):
    with pytest.raises(ValueError, match=message):
        RESULT.print(**options)
    assert not capsys.readouterr().out


@pytest.mark.slow
def test_plots_show_the_successful_times():
    from matplotlib.figure import Figure

    def axes(**options):
        return RESULT.plot(Figure().subplots(), **options).axes[0]

    lines = {line.get_label(): line.get_xydata().tolist() for line in axes(x="n").lines}
    assert lines == {"a": [[20, 1], [100, 8]], "b": [[20, 4], [100, 2]]}
    assert [bar.get_height() for bar in axes(kind="bar").patches] == [8, 1, 2, 4]
    assert len(axes(kind="scatter", style="n").collections) == 4
    with pytest.raises(ValueError, match="kind must be"):
        axes(kind="pie")


@pytest.mark.parametrize("format", ["json", "csv", "pkl"])
def test_files_keep_every_field(format, tmp_path):
    awkward = record("=1+1", "'é\",\r\n", 0.1, "-x")
    awkward.kernel_kwargs = {"label": [1, None], "on": True}
    result = BenchmarkResult([*RESULT.records, awkward], "@op")
    path = tmp_path / "new folder" / "times"
    result.save(path, format)
    loaded = BenchmarkResult.load(path)
    assert loaded.to_dict() == result.to_dict()
    assert loaded.records[-1] == awkward
    assert format != "csv" or '"\'=1+1"' in path.read_text()


@pytest.mark.parametrize(("comma", "end"), [(",", "\n"), (";", "\r\n"), ("\t", "\r"), (", ", "\n")])
def test_csv_with_a_column_per_keyword_loads(comma, end, tmp_path):
    text = "platform,backend,n,label,mean_ms,std_ms,min_ms\ncpu,a,3,x,1,0,1\ncpu,b,3,x,FAILED,,\n"
    (tmp_path / "t.csv").write_text(text.replace(",", comma), "utf-8-sig", newline=end)
    good, bad = BenchmarkResult.load(tmp_path / "t.csv").records
    assert (good.mean_ms, good.data_kwargs, bad.success) == (1, {"n": "3"}, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must be a header"),
        (b"[1]", "no list named 'records'"),
        (b'{"records": [{"success": true', "Expecting"),
        (json.dumps(RESULT.to_dict()).replace("8.0", '"8,0"').encode(), "record 1, mean_ms"),
        (b"platform,backend,mean_ms\ncpu,a\n", "record 1 has 2 cells"),
        (pickle.dumps(os.getcwd), "not safe to load"),
        (b" " * 2001, "larger than"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2000)
    (tmp_path / "times").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        BenchmarkResult.load(tmp_path / "times")


def command(*arguments):
    parser = argparse.ArgumentParser()
    benchmark_performance.add_arguments(parser)
    return benchmark_performance.run(parser.parse_args(["--platform", "cpu", *map(str, arguments)]))


def test_command_times_any_of_the_tags_and_names_the_fastest(tmp_path, monkeypatch):
    operation("timed_by_command").def_tags("command_probe")
    use_clock(monkeypatch, [0, 5, 10, 12])
    path = tmp_path / "report.json"
    assert command("--data", "absent, command_probe", "--n-runs", 1, "--output", path) == 0
    report = json.loads(path.read_text())
    assert (report["platform"], report["optimal_defaults"]) == ("cpu", {"timed_by_command": "also"})
    assert [r["mean_ms"] for r in report["results"][0]["records"]] == [5000, None, 2000, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "absent"], "No operation has a tag"),
        (["--n-runs", 0], "at least 1"),
        (["--platform", "tpu"], "no such device"),
        (["--output", "."], "Is a directory"),
    ],
)
def test_command_refuses_before_timing(arguments, message, capsys):
    operation()
    assert command(*arguments) == 1
    output = capsys.readouterr()
    assert message in output.err and not output.out
