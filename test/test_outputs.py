import signal

import pytest

from hstr_ros.errors import HstrError
from hstr_ros.outputs import new_output


def test_an_output_appears_only_when_whole(tmp_path):
    path = tmp_path / "new" / "deeper" / "a.txt"
    with new_output(path) as temporary:
        temporary.write_text("done")
        assert temporary.name == path.name and not path.exists()
    assert path.read_text() == "done"
    assert list(tmp_path.iterdir()) == [tmp_path / "new"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_an_empty_folder_is_filled(tmp_path):
    with new_output(tmp_path) as temporary:
        temporary.mkdir()
        (temporary / "a").touch()
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_output(tmp_path / "new" / "a") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(HstrError, match="already exists"), new_output(path) as temporary:
        temporary.write_text("ours")
        path.write_text("theirs")
    (tmp_path / "link").symlink_to("nowhere")
    for taken in (path, tmp_path, tmp_path / "link", path / "inside"):
        with pytest.raises(HstrError), new_output(taken):
            pytest.fail("the work began")
    assert path.read_text() == "theirs"
