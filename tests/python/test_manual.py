"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
import subprocess
from pathlib import Path

import manual
import matplotlib
import pytest

import ranvier

# The tests of these pages' subjects run them, and give them files, devices or packages.
RUN_ELSEWHERE = {
    *("brainevent.md", "custom-kernels.md", "files.md", "kernel-languages.md"),
    *("parallel-rnn.md", "README.md", "sharding.md", "simulation.md"),
    *("simulate.md", "speed-up.md", "training.md"),
}
QUICK = {"checkpoints.md", "compiling-kernels.md", "layout.md", "operators.md", "plasticity.md"}
QUICK |= {"models.md"}
DIGITS = manual.ROOT.parent / "shared/data/spoken_digits/spikes.npz"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page in QUICK else pytest.mark.slow)
        for page in manual.PAGES
        if manual.blocks(page) and page not in RUN_ELSEWHERE
    ],
)
def test_the_python_of_a_page_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    ranvier.set_cache_dir(tmp_path / "cache")
    try:
        manual.run(page)
    finally:
        ranvier.set_cache_dir(None)


def test_the_coba_tutorial_is_short_and_fires_at_its_rate(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    assert sum(code.lstrip().count("\n") for code in manual.blocks("simulate.md")) < 20
    assert 19 < manual.run("simulate.md")["recording"].rates(0.1).mean() < 24
    matplotlib.pyplot.close("all")
    assert Path("simulate.png").exists()


@pytest.mark.slow
@pytest.mark.skipif(not DIGITS.exists(), reason="the spoken digits are not here")
def test_the_classifier_is_short_and_recognises_spoken_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spikes.npz").symlink_to(DIGITS)
    assert manual.blocks("training.md")[-1].lstrip().count("\n") < 40
    assert manual.run("training.md")["accuracy"] >= 0.94


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(manual.blocks("cpp.md", "cpp"))))
def test_a_cpp_program_builds_against_the_package_and_runs(number, tmp_path, monkeypatch):
    engine = manual.ROOT / "build/release"
    if not (engine / "libranvier.a").exists():
        pytest.skip("needs `make build`")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANVIER_CACHE_DIR", str(tmp_path / "cache"))
    source = manual.blocks("cpp.md", "cpp")[number]
    (tmp_path / "main.cc").write_text(source)
    (tmp_path / "CMakeLists.txt").write_text(*manual.blocks("cpp.md", "cmake"))
    for arguments in (
        ["--install", engine, "--component", "cpp", "--prefix", tmp_path / "prefix"],
        ["-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"],
        ["--build", "build"],
    ):
        subprocess.run(["cmake", *arguments], check=True)
    printed = subprocess.check_output(["build/main"], text=True)
    assert printed.splitlines() == re.findall(r"printf\(.*  // (.*)", source)


def prose(path):
    return re.sub(r"^```.*?^```$|`[^`\n]*\]\([^`\n]*`", "", path.read_text(), flags=re.S | re.M)


def anchors(path):
    titles = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in manual.PAGES.values():
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_manual_gives_each_reason_for_which_a_peers_test_may_fail():
    root = Path(__file__).parents[2]
    reasons = runpy.run_path(str(root / "tests/peers/differences.py"))["DIFFERENCES"]
    table = (root / "docs/brainevent.md").read_text().partition("| Reason | Such as |")[2]
    assert re.findall(r"^\| (.+?) \|", table, re.M) == list(reasons)
