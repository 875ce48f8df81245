import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """Finds a public data set in the folders listed in VESSELFLOW_DATA, and skips the test without it."""

    def find(name):
        for root in filter(None, os.environ.get("VESSELFLOW_DATA", "").split(os.pathsep)):
            if (Path(root) / name).exists():
                return Path(root) / name
        pytest.skip(f"{name} is not under VESSELFLOW_DATA")

    return find
