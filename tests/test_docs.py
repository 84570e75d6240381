import re
import subprocess
import sys
from pathlib import Path

import pytest

import ge_core as ge
from docs import make_tables

ROOT = Path(__file__).parent.parent


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(examples_of, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(examples_of(page)), "utf-8")
    command = [sys.executable, "-W", "error", "page.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", x).replace(" ", "-").lower() for x in titles]
            assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in ge.__all__ if not re.search(rf"`(ge\.)?{name}\b", text)]


def test_the_lists_of_operations_are_those_of_the_code():
    assert make_tables.PAGE.read_text("utf-8") == make_tables.current_page(), "run `make docs`"
