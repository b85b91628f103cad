import numpy as np
import pytest

from orthofuse.tracking.face import FaceModel, FaceTracker
from orthofuse.tracking.face.render import Scene


@pytest.fixture(scope="session")
def model():
    return FaceModel.builtin()


@pytest.fixture(scope="session")
def scene():
    """A sequence with one period of fast motion, around frame 75."""
    return Scene(50, 110)


@pytest.fixture(scope="session")
def frames(scene):
    return list(scene)


@pytest.fixture
def start_tracker(scene, frames):
    """Return a tracker initialised with the scene's box and markers."""

    def start(frame=frames[0], **options):
        tracker = FaceTracker(**options)
        assert tracker.init(frame, scene.box, scene.markers(0))
        return tracker

    return start


@pytest.fixture
def track_scene(scene, frames, start_tracker):
    """Track the scene; return the ok flags, the faces and the marker errors in face widths."""

    def track(frame_count=None, convert_frame=np.asarray, deadline=None, **options):
        tracker = start_tracker(convert_frame(frames[0]), **options)
        results = [tracker.update(convert_frame(f), deadline) for f in frames[1:frame_count]]
        ok, faces = zip(*results, strict=True)
        errors = [
            np.linalg.norm(face.markers - scene.markers(index), axis=1).mean() / scene.width(index)
            for index, face in enumerate(faces, start=1)
        ]
        return np.array(ok), faces, np.array(errors)

    return track
