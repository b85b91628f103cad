import numpy as np
import pytest

from orthofuse import cues
from tests.support.cue_problems import generate_beacon_problem


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def model():
    rng = np.random.default_rng(1)
    return cues.fit(generate_beacon_problem(rng) for _ in range(300))
