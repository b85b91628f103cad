import cv2
import pytest


@pytest.fixture(autouse=True, scope="session")
def _use_one_thread():
    cv2.setNumThreads(1)
