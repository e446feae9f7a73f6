import pytest

from heedful.errors import OutputError
from heedful.files import check_outputs, write_file_atomically


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(write):
    path = write("earlier")

    def fill_the_disk():
        with write_file_atomically(path) as draft:
            draft.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(OutputError, match="No space left"):
        fill_the_disk()
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_an_input_under_another_name_is_no_output(write):
    path = write("data")
    link = path.with_name("link.csv")
    link.hardlink_to(path)
    with pytest.raises(OutputError, match="also an input"):
        check_outputs([link], [path])
