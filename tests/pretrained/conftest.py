import json
import shutil

import pytest


@pytest.fixture
def edit_checkpoint(published, tmp_path):
    """Copy a tiny checkpoint. Each keyword names a JSON file, and has the keys to set in it."""

    def edit_checkpoint(kind, **changes):
        directory = shutil.copytree(published(kind)[0], tmp_path / kind)
        for name, keys in changes.items():
            path = directory / f"{name}.json"
            path.write_text(
                json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys)
            )
        return directory

    return edit_checkpoint
