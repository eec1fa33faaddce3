"""Which of a recording's image topics are the low camera and the references."""

from __future__ import annotations

import itertools
import posixpath
import re
from typing import NamedTuple, Sequence

from hstr_ros.core.images import Size
from hstr_ros.errors import HstrError

LOW_TOPIC = "/low/image_raw"
REFERENCE_TOPIC = "/reference/image_raw"
TRUTH_TOPIC = "/truth/image_raw"
OUTPUT_TOPIC = "/hstr/image"
STATUS_TOPIC = "/hstr/status"
NOT_CAMERAS = (
    TRUTH_TOPIC,
    OUTPUT_TOPIC,
    "/hstr/preview",
    "/hstr/confidence",
    "/hstr/video",
    "/compressedDepth",
)
TRANSPORTS = ("compressed", "ffmpeg", "foxglove", "h264", "h265")
PROCESSED = ("image", "image_color", "image_mono", "image_rect", "image_rect_color")
DEPTH_ENCODINGS = ("16UC1", "32FC1")
FASTER = 1.2  # a smaller ratio of frame counts is two equal cameras, one of which lost frames
TOLERATED_LOSS = 0.05
LOSS_REMEDY = (
    "start the camera driver with FASTRTPS_DEFAULT_PROFILES_FILE="
    "$(ros2 pkg prefix --share hstr_ros)/config/fastdds_large_images.xml, "
    "or have it publish reliable or compressed"
)


class Stream(NamedTuple):
    """An image topic, as its first good message shows it."""

    topic: str
    frames: int
    size: Size | None  # None when no picture could be read
    encoding: str

    def __str__(self) -> str:
        picture = f"{self.size[0]}x{self.size[1]}" if self.size else "unreadable"
        if not self.frames:
            return f"{self.topic} (empty)"
        return f"{self.topic} ({picture}, {self.frames} frame{'s' * (self.frames != 1)})"


def raw_topic(topic: str) -> str:
    """The absolute name, without the transport's suffix."""
    topic = "/" + topic.strip("/")
    return posixpath.dirname(topic) if posixpath.basename(topic) in TRANSPORTS else topic


def info_topic(image_topic: str) -> str:
    return posixpath.join(posixpath.dirname(raw_topic(image_topic)), "camera_info")


def choose_cameras(
    streams: Sequence[Stream], low: str | None = None, references: Sequence[str] = ()
) -> tuple[str, list[str]]:
    """The low topic and the reference topics. Those that are given are checked and kept."""
    cameras = _cameras(streams)
    lows = [_named(streams, low)] if low else []
    given = list(dict.fromkeys(_named(streams, name) for name in references))
    if lows and lows[0] in given:
        raise _refusal(f"{lows[0].topic} cannot be both cameras", streams)
    taken = {raw_topic(stream.topic) for stream in lows + given}
    free = [camera for camera in cameras if raw_topic(camera.topic) not in taken]
    lows = lows or _ending(free, LOW_TOPIC)
    free = [camera for camera in free if camera not in lows]
    sharps = given[:1] or _ending(free, REFERENCE_TOPIC)
    free = [camera for camera in free if camera not in sharps and camera.size]
    if len(lows) == 1 and not sharps and not free:
        return lows[0].topic, []  # the other camera never came, as can happen in flight

    pairs = [pair for pair in itertools.product(lows or free, sharps or free) if len(set(pair)) > 1]
    if not pairs:
        raise _refusal("the bag does not hold two cameras", streams)
    if len(pairs) > 1:
        best = max(1, *(_fit(*pair) for pair in pairs))
        pairs = [pair for pair in pairs if _fit(*pair) == best]
    if len(pairs) != 1:
        raise _refusal("cannot tell which two cameras to fuse", streams)
    found = [pairs[0][1], *_numbered_after(pairs[0][1], free)]
    return pairs[0][0].topic, [stream.topic for stream in given or found]


def _numbered_after(first: Stream, streams: Sequence[Stream]) -> list[Stream]:
    """reference_2 and so on, beside a camera named reference."""
    folder, last = posixpath.split(raw_topic(first.topic))
    pattern = rf"{re.escape(folder)}_\d+/{re.escape(last)}"
    return sorted(stream for stream in streams if re.fullmatch(pattern, raw_topic(stream.topic)))


def _cameras(streams: Sequence[Stream]) -> list[Stream]:
    """One stream for each real camera."""
    cameras: dict[str, Stream] = {}
    # Of a camera's transports the fullest wins, and raw on a tie: its name sorts first.
    for stream in sorted(streams, key=lambda stream: (-stream.frames, stream.topic)):
        name = raw_topic(stream.topic)
        depth = stream.encoding.startswith(DEPTH_ENCODINGS) and "depth" in name.lower()
        if stream.frames and not depth and not name.endswith(NOT_CAMERAS):
            cameras.setdefault(name, stream)

    def derived(name: str) -> bool:
        folder, last = posixpath.split(name)
        return last in PROCESSED and posixpath.join(folder, "image_raw") in cameras

    return [stream for name, stream in cameras.items() if not derived(name)]


def _ending(streams: Sequence[Stream], name: str) -> list[Stream]:
    return [stream for stream in streams if raw_topic(stream.topic).endswith(name)]


def _named(streams: Sequence[Stream], name: str) -> Stream:
    found = [stream for stream in streams if stream.topic.strip("/") == name.strip("/")]
    found = found or [stream for stream in streams if raw_topic(stream.topic) == raw_topic(name)]
    if not found:
        raise _refusal(f"the bag has no image topic {name}", streams)
    return found[0]


def _fit(low: Stream, reference: Stream) -> int:
    """2 if `low` is both faster and smaller, 1 if one and alike in the other, else 0."""
    if not low.size or not reference.size:
        return 0
    pixels, sharp_pixels = low.size[0] * low.size[1], reference.size[0] * reference.size[1]
    if reference.frames > FASTER * low.frames or pixels > sharp_pixels:
        return 0
    return (low.frames > FASTER * reference.frames) + (pixels < sharp_pixels)


def _refusal(cause: str, streams: Sequence[Stream]) -> HstrError:
    if not streams:
        return HstrError("the bag has no image topics: record both cameras' images")
    return HstrError(
        f"{cause}. Choose with --low TOPIC and --reference TOPIC among: "
        + ", ".join(map(str, sorted(streams, key=lambda stream: stream.topic)))
    )
