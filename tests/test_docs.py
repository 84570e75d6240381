import re
from pathlib import Path

import pytest

from docs import make_tables

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *map(
            "docs/{}.md".format, ["guide", "jit", "control", "kernels", "memory", "onnx", "threads"]
        ),
    ],
)
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_lists_of_operations_are_those_of_the_code():
    assert make_tables.PAGE.read_text("utf-8") == make_tables.current_page(), "run `make docs`"
