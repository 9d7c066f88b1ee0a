import runpy
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def test_the_api_reference_lists_every_public_name_as_it_is():
    page = runpy.run_path(str(DOCS / "reference.py"))["page"]()
    assert (DOCS / "api.md").read_text("utf-8") == page, "Run: make reference"
