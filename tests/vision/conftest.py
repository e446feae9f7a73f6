import pytest
from PIL import Image


@pytest.fixture
def folder_of(tmp_path):
    """Save pictures under their names in a new folder."""

    def save(pictures, name="pictures"):
        for file, pixels in pictures.items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)
        return tmp_path / name

    return save
