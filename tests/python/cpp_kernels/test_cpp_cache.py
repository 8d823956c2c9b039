"""The cache never serves stale or damaged code, whatever other processes do."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cpp_support import constant, finish, script, start_python, value_of

import ranvier


def counting_compiler(tmp_path, before=":"):
    """The real compiler, which first notes each compilation in `log` and runs `before`."""
    log = tmp_path / "log"
    log.write_text("")
    body = f'case " $* " in *" -c "*) echo $$ >> "{log}"; {before};; esac\nexec c++ "$@"'
    return str(script(tmp_path / "cxx", body)), lambda: log.read_text().split()


@pytest.mark.slow
def test_a_new_process_sees_a_change_to_any_file_the_compiler_read(cache, tmp_path):
    for folder in ("flag", "early", "late"):
        (tmp_path / folder).mkdir()
    (tmp_path / "late" / "outer.h").write_text('#include "inner.h"\n')
    include = "#include {}".format
    # For each kernel: its first lines, its options, and the file that changes.
    cases = {
        "inl": (include('"v.inl"'), {"extra_include_paths": [str(tmp_path)]}, "v.inl"),
        "flag": (include("<v.h>"), {"extra_cflags": [f"-I{tmp_path}/flag"]}, "flag/v.h"),
        "absolute": (include(f'"{tmp_path}/abs.h"'), {}, "abs.h"),
        "forced": ("", {"extra_cflags": ["-include", f"{tmp_path}/forced.h"]}, "forced.h"),
        "nested": (include(f'"{tmp_path}/late/outer.h"'), {}, "late/inner.h"),
        "hidden": (
            include("<w.h>"),
            {"extra_include_paths": [f"{tmp_path}/early", f"{tmp_path}/late"]},
            "early/w.h",
        ),
    }
    for *_, file in cases.values():
        (tmp_path / file.replace("early", "late")).write_text("#define V 1\n")
    jobs = [(key, constant("V", first), options) for key, (first, options, _) in cases.items()]
    for key, source, options in jobs:
        assert value_of(ranvier.load_cpp_inline(key, source, auto_register=False, **options)) == 1
    for *_, file in cases.values():
        (tmp_path / file).write_text("#define V 2\n")
        os.utime(tmp_path / file, (1, 1))
    code = f"for n, s, o in {jobs!r}: print(value_of(ranvier.load_cpp_inline(n, s, **o)))"
    assert finish(start_python(code, cache)) == ["2"] * len(cases)


def test_a_changed_static_library_is_linked_again(name, tmp_path):
    for value in (1, 2):
        (tmp_path / "v.cc").write_text(f"int v() {{ return {value}; }}")
        subprocess.run(["c++", "-fPIC", "-c", "v.cc"], cwd=tmp_path, check=True)
        subprocess.run(["ar", "rc", "libv.a", "v.o"], cwd=tmp_path, check=True)
        options = {"extra_ldflags": [f"-L{tmp_path}", "-lv"], "replace": True}
        assert (
            value_of(ranvier.load_cpp_inline(name, constant("v()", "int v();"), **options)) == value
        )


def make_library(path, value):
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    source = path.with_name("v.c")
    source.write_text(f"int v(void) {{ return {value}; }}")
    if path.suffix == ".so":
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], check=True)
    else:
        subprocess.run(["cc", "-c", "-fPIC", source, "-o", source.with_suffix(".o")], check=True)
        subprocess.run(["ar", "rc", path, source.with_suffix(".o")], check=True)


CALLS_V = constant("v()", 'extern "C" int v();')


@pytest.mark.parametrize("second", ["a", pytest.param("b", marks=pytest.mark.slow)])
def test_a_shared_library_that_the_process_has_in_another_version_is_refused(
    name, tmp_path, second
):
    def load(folder, value):
        make_library(tmp_path / folder / f"lib{name}.so", value)
        flags = [f"-L{tmp_path / folder}", f"-l{name}", f"-Wl,-rpath,{tmp_path / folder}"]
        return ranvier.load_cpp_inline(name, CALLS_V, extra_ldflags=flags, replace=True)

    assert [value_of(load("a", 1)) for _ in range(2)] == [1, 1]
    with pytest.raises(ranvier.KernelLoadError, match=f"another version of lib{name}.so"):
        load(second, 2)


@pytest.mark.slow
def test_a_library_that_the_linker_would_find_first_is_used(name, tmp_path):
    flags = [f"-L{tmp_path}/2", f"-L{tmp_path}/1", "-lv"]
    for value in (1, 2):
        make_library(tmp_path / str(value) / "libv.a", value)
        module = ranvier.load_cpp_inline(name, CALLS_V, extra_ldflags=flags, replace=True)
        assert value_of(module) == value


@pytest.mark.parametrize("in_header", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_file_that_the_assembler_includes_is_read_again(name, tmp_path, in_header):
    text = rf"""asm(".data\ntable: .incbin \"{tmp_path}/table\"\n.text");
        extern "C" __attribute__((visibility("hidden"))) const char table[];"""
    (tmp_path / "table.h").write_text(text)
    source = constant("table[0]", f'#include "{tmp_path}/table.h"' if in_header else text)
    for value in (1, 2):
        (tmp_path / "table").write_bytes(bytes([value]))
        assert value_of(ranvier.load_cpp_inline(name, source, replace=True)) == value


@pytest.mark.slow
def test_response_files_count_at_any_depth(name, tmp_path):
    (tmp_path / "outer").write_text(f"'@{tmp_path}/in ner'")
    (tmp_path / "link").write_text(f"{tmp_path}/libv.a")
    options = {"extra_cflags": [f"@{tmp_path}/outer"], "extra_ldflags": [f"-Wl,@{tmp_path}/link"]}
    source = constant("v() + V", 'extern "C" int v();')
    for macro, linked in ((10, 1), (20, 1), (20, 2)):
        (tmp_path / "in ner").write_text(f"-DV={macro}")
        make_library(tmp_path / "libv.a", linked)
        module = ranvier.load_cpp_inline(name, source, replace=True, **options)
        assert value_of(module) == macro + linked


@pytest.mark.parametrize("options", [{"extra_cflags": ["v.o"]}, {"extra_ldflags": ["v.cc"]}])
def test_a_file_named_in_the_flags_is_read_again(name, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    Path("v.cc").write_text('#include "v.h"\nint v() { return V; }')
    source = constant("v()", "int v();")
    for value in (1, 2):
        Path("v.h").write_text(f"#define V {value}\n")
        subprocess.run(["c++", "-fPIC", "-c", "v.cc"], check=True)
        assert value_of(ranvier.load_cpp_inline(name, source, replace=True, **options)) == value
    assert value_of(ranvier.load_cpp_inline(name, source, **options)) == 2


@pytest.mark.parametrize("relative", [False, True])
def test_a_header_that_cpath_now_finds_first_is_used(name, tmp_path, monkeypatch, relative):
    # The empty entry, which `CPATH=$CPATH:...` leaves, is the working directory.
    monkeypatch.setenv("CPATH", ":/absent" if relative else f"{tmp_path}/2:{tmp_path}/1")
    source = constant("V", "#include <v.h>")
    for value in (1, 2):
        (tmp_path / str(value)).mkdir()
        monkeypatch.chdir(tmp_path / str(value) if relative else tmp_path)
        (tmp_path / str(value) / "v.h").write_text(f"#define V {value}\n")
        assert value_of(ranvier.load_cpp_inline(name, source, replace=True)) == value


@pytest.mark.slow
def test_flags_the_working_directory_and_the_compiler_are_in_the_key(name, tmp_path, monkeypatch):
    def load(*flags):
        source = constant("V", '#if __has_include("v.h")\n#include "v.h"\n#endif')
        return value_of(ranvier.load_cpp_inline(name, source, extra_cflags=flags, replace=True))

    assert (load("-DV=1"), load("-DV=2")) == (1, 2)
    for value in (3, 4):
        (tmp_path / str(value)).mkdir()
        monkeypatch.chdir(tmp_path / str(value))
        Path("v.h").write_text(f"#define V {value}\n")
        assert load("-I.") == value
    for value in (5, 6):
        monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", f'exec c++ -DV={value} "$@"')))
        assert load() == value


def test_a_header_edited_during_the_build_is_not_trusted(name, tmp_path, monkeypatch):
    header = tmp_path / "v.h"
    header.write_text("#define V 1\n")
    monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", f"""
        c++ "$@" || exit
        case " $* " in *" -c "*) echo '#define V 2' > "{header}";; esac""")))  # fmt: skip
    source = constant("V", f'#include "{header}"')
    assert [value_of(ranvier.load_cpp_inline(name, source, replace=True)) for _ in "ab"] == [1, 2]


def test_a_damaged_entry_is_rebuilt_and_loaded_code_is_unharmed(cache, name):
    damages = [
        lambda data: data[: len(data) * 3 // 10],
        lambda data: b"",
        lambda data: data[:4096] + bytes(len(data) - 4096),
    ]
    modules = [ranvier.load_cpp_inline(name, constant(i), auto_register=False) for i in range(3)]
    for module, damage in zip(modules, damages, strict=True):
        Path(module.path).write_bytes(damage(Path(module.path).read_bytes()))
    assert [value_of(module) for module in modules] == [0, 1, 2]
    code = f"""
for i in range(3): print(value_of(ranvier.load_cpp_inline({name!r}, constant(i), replace=True)))"""
    assert finish(start_python(code, cache)) == ["0", "1", "2"]


@pytest.mark.slow
def test_survivors_of_a_killed_builder_succeed_with_one_build(cache, tmp_path):
    compiler, compilations = counting_compiler(tmp_path, '[ -z "$STALL" ] || exec sleep 300')
    code = "print(flush=True); print(value_of(ranvier.load_cpp_inline('m', constant(7))))"
    victim = start_python(code, cache, CXX=compiler, STALL="1")
    while not compilations():
        assert victim.poll() is None
        time.sleep(0.02)
    try:
        survivors = [start_python(code, cache, CXX=compiler) for _ in range(2)]
        for survivor in survivors:
            survivor.stdout.readline()
        victim.kill()
        victim.communicate()
        # The victim's compiler is still running, and must not be holding the lock.
        assert [finish(survivor) for survivor in survivors] == [["7"], ["7"]]
    finally:
        victim.kill()
        os.kill(int(compilations()[0]), signal.SIGKILL)
    assert len(compilations()) == 2
    assert not list(cache.glob("*/*build*"))


def test_threads_share_one_build_until_it_is_forced(name, tmp_path, monkeypatch):
    compiler, compilations = counting_compiler(tmp_path)
    monkeypatch.setenv("CXX", compiler)
    with ThreadPoolExecutor(4) as pool:
        modules = list(pool.map(lambda _: ranvier.load_cpp_inline(name, constant(3)), range(4)))
    assert ([value_of(module) for module in modules], len(compilations())) == ([3] * 4, 1)
    ranvier.load_cpp_inline(name, constant(3), force_rebuild=True)
    assert len(compilations()) == 2


def test_clearing_removes_only_entries(cache, name):
    module = ranvier.load_cpp_inline(name, constant(1))
    ranvier.load_cpp_inline(f"{name}-b", constant(2))
    others = [cache / "results" / "run.npy", cache / f"{name}-{'0' * 32}" / "a.so", cache / "b.so"]
    others.append(Path(module.path).with_name("notes.txt"))
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert [ranvier.clear_cache(which) for which in ("", "results", name, None, None)] == [
        0,
        0,
        1,
        1,
        0,
    ]
    assert {path for path in cache.rglob("*") if path.is_file()} == set(others)
    assert value_of(module) == 1


def test_the_directory_comes_from_the_setting_then_the_environment(cache, monkeypatch):
    monkeypatch.delenv("RANVIER_CACHE_DIR", raising=False)
    monkeypatch.setenv("BRAINEVENT_CACHE_DIR", "/old")
    assert ranvier.get_cache_dir() == str(cache)
    ranvier.set_cache_dir(None)
    assert ranvier.get_cache_dir() == "/old"
    monkeypatch.setenv("RANVIER_CACHE_DIR", "/new")
    assert ranvier.get_cache_dir() == "/new"
