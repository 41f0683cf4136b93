import pytest

from sonolock.landmark.engine import Engine


@pytest.fixture(scope="session")
def engine():
    return Engine()
