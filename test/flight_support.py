"""Small simulated flights, as pictures and as bags."""

import itertools
from functools import lru_cache

from hstr_ros.core.camera_info import pinhole_info
from hstr_ros.core.images import size_of
from hstr_ros.recordings.bag.writer import bag_writer, make_header
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig, rig_pictures

SIZE = 256, 160
START = 1_700_000_000


@lru_cache(maxsize=None)
def footage():
    """A window on the road, so that cars and roofs have their usual size."""
    return [frame[110:270, 208:464].copy() for frame in itertools.islice(Flight(), 72)]


def pictures(frames=24, **settings):
    return list(rig_pictures(SimulatedRig(**settings).shots(footage()[:frames], 30)))


def write_bag(path, pictures, truth=lambda image: image):
    with bag_writer(path) as bag:

        def write(camera, picture, image):
            time, stamp = (round(1e9 * (START + t)) for t in (picture.arrival, picture.stamp))
            info = pinhole_info(size_of(image), image.shape[1])
            bag.write_camera(f"/{camera}/image_raw", time, make_header(stamp, camera), image, info)

        for picture in pictures:
            write(picture.camera or "low", picture, picture.image)
            if truth and picture.camera is None:
                write("truth", picture, truth(picture.origin.truth))
    return path
