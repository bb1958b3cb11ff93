import pytest

import roaddata
from roaddata.augment import CopyPaste


@pytest.fixture(scope="session")
def paste(street_folder):
    return CopyPaste(roaddata.load(street_folder), workers=1)
