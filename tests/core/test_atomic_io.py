import pytest

from tcfm.core.utils.atomic_io import write_atomically


def test_failed_atomic_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RuntimeError), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "old"}
