"""Output files are atomic and never replace an input."""

import os

import pytest

from orthofuse.io.output import check_distinct_paths, open_output


def write_and_interrupt(path, **options):
    with open_output(path, **options) as file:
        file.write("new\n")
        raise KeyboardInterrupt


def test_interruption_keeps_the_old_file_and_removes_the_temporary_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old\n")
    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old\n")


def test_interrupted_stream_keeps_its_lines(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt(tmp_path / "out.csv", stream=True)
    assert (tmp_path / "out.csv").read_text() == "new\n"


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_replaced_file_keeps_its_link_and_permissions(tmp_path):
    target, link = tmp_path / "private.csv", tmp_path / "link.csv"
    target.touch(0o600)
    link.symlink_to(target)
    with open_output(link) as file:
        file.write("new\n")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new\n", 0o600)


def test_error_names_the_destination(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        write_and_interrupt(tmp_path / "absent" / "out.csv")
    assert caught.value.filename == str(tmp_path / "absent" / "out.csv")


def test_output_must_not_be_a_link_to_an_input(tmp_path):
    source, alias = tmp_path / "in.csv", tmp_path / "alias.csv"
    source.touch()
    alias.hardlink_to(source)
    check_distinct_paths([tmp_path / "out.csv", None, "-"], [source, "-"])
    with pytest.raises(ValueError, match="also an input"):
        check_distinct_paths([alias], [source])
    with pytest.raises(ValueError, match="also another output"):
        check_distinct_paths([tmp_path / "out.csv", tmp_path / "out.csv"], [source])
