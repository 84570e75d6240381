import os

import pytest

from ge_core.files import replacing


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    (tmp_path / "old").write_text("before")
    for name in ("old", "new"):
        with pytest.raises(type(failure)), replacing(tmp_path / name) as file:
            file.write(b"half")
            raise failure
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "before"}


def test_links_and_permissions_stay(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with replacing(link) as file:
        file.write(b"after")
    assert link.is_symlink() and target.read_text() == "after"
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as file:
        file.write(b"through")
    assert os.read(reader, 99) == b"through"
    os.close(reader)


def test_an_error_names_the_users_path(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match=r"absent/out'$"),
        replacing(tmp_path / "absent/out"),
    ):
        pass
