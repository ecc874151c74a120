import pytest

from support.direct import read


@pytest.fixture
def read_text(tmp_path):
    """Reads made-up content as a source of one file."""

    def write_and_read(format_name, content, name="input.txt", **settings):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(format_name, path, **settings)

    return write_and_read
