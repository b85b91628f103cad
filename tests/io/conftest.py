import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a temporary file and returns its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
