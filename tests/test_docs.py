import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def examples(page):
    return "".join(re.findall(r"^```python\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S))


def test_the_readmes_example_runs_as_a_script(tmp_path):
    (tmp_path / "example.py").write_text(examples("README.md"), "utf-8")
    run = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert run.returncode == 0, run.stderr
    assert 0.5 < float(run.stdout.split()[0]) < 5


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and page != "README.md"])
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(examples(page), "utf-8")
    # They hold assertions of their own.
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")):
        target = PAGES[page].parent / (name or page)
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
