"""The Python examples in the README and the manual run, and the cited paths and tests exist."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAPERS_PAGE = ROOT / "docs/papers.md"
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if PYTHON_BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_in_one_namespace(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    # Blank lines replace the prose, so that a traceback gives the page's line numbers.
    script = ""
    for block in PYTHON_BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    (tmp_path / "page.py").write_text(script, "utf-8")
    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    monkeypatch.setenv("MPLBACKEND", "agg")
    process = subprocess.run(
        [sys.executable, tmp_path / "page.py"],
        cwd=working_directory,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr


def test_the_paths_cited_for_the_papers_exist():
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.rs))`", PAPERS_PAGE.read_text("utf-8"))
    roots = [ROOT, ROOT / "rust/core/src", ROOT / "python/orthofuse"]
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_the_tests_cited_for_the_papers_exist():
    cited_names = set(re.findall(r"`(test_\w+)`", PAPERS_PAGE.read_text("utf-8")))
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    assert cited_names
    assert cited_names - set(re.findall(r"^def (test_\w+)", source, re.MULTILINE)) == set()
