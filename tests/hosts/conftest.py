import subprocess
import sys
from pathlib import Path

import pytest

# Each needs its host's environment, so `make test-hosts` names them one by one.
collect_ignore = ["test_label.py", "test_deploy.py"]


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def segment():
    """The command line, in a process of its own."""

    def segment(*arguments):
        command = [sys.executable, "-m", "vesselflow", "segment", *map(str, arguments), "--outputs", "mask"]
        subprocess.run(command, check=True, timeout=300)

    return segment


@pytest.fixture(scope="session")
def agree():
    def agree(mask, expected):
        mask, expected = mask > 0, expected > 0
        assert mask.shape == expected.shape and 0.002 < expected.mean() < 0.5
        dice = 2 * (mask & expected).sum() / (mask.sum() + expected.sum())
        print(f"Dice {dice:.6f} over {expected.sum()} pixels")
        return dice >= 0.999

    return agree
