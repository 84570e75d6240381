import re
from pathlib import Path

import pytest

from ge_core.ops import BUILT_IN

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/kernels.md"])
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_list_of_operators_is_the_registry():
    page = (ROOT / "docs/operations.md").read_text("utf-8")
    listed = re.search(r"<!-- operators -->(.*?)<!-- end -->", page, re.DOTALL)[1]
    assert re.findall(r"\w+", listed) == sorted(op.name for op in BUILT_IN)
