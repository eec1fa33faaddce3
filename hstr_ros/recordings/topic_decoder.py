"""Any camera topic's messages as pictures, from rclpy or from a bag."""

from __future__ import annotations

import re
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.recordings.decode import decode
from hstr_ros.recordings.levels import Levels

if TYPE_CHECKING:
    from hstr_ros.recordings.ffmpeg.packets import PacketDecoder

MAX_WAIT = 600  # packets with no picture, after which that is reported


def header_of(message: Any) -> Any:
    """Its `stamp` and `frame_id`. Foxglove's CompressedVideo has them, but not in a Header."""
    if hasattr(message, "header"):
        return message.header
    return SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)


def encoding_of(message: Any) -> str:
    return message.format if hasattr(message, "format") else message.encoding


def video_codec(message: Any) -> str | None:
    """FFmpeg's name for the codec of a video packet, or None for a whole image."""
    name = encoding_of(message).lower()
    if re.search(r"[hx]\.?264|avc", name):
        return "h264"
    if re.search(r"[hx]\.?265|hevc", name):
        return "hevc"
    if hasattr(message, "pts") or hasattr(message, "timestamp"):
        raise HstrError(f"unknown video codec {name!r}: set the encoder to H.264 or H.265")
    return None


class TopicDecoder:
    """Decodes one topic: Image, CompressedImage, FFMPEGPacket or CompressedVideo.

    Give it every message in order, since a video packet builds on those before it.
    """

    def __init__(self) -> None:
        self._levels = Levels()
        self._codec: str | None = None
        self._packets: PacketDecoder | None = None
        self._waited = 0

    def decode(self, message: Any, tag: Any = None) -> list[tuple[Any, np.ndarray]]:
        """The pictures that are ready, each with the `tag`, or else the header, of its message.

        An image gives itself. Video gives nothing until a key frame, also after a lost packet.
        """
        tag, codec = header_of(message) if tag is None else tag, video_codec(message)
        if codec is None:
            return [(tag, decode(message, self._levels))]
        if self._packets is None or codec != self._codec:
            from hstr_ros.recordings.ffmpeg.packets import PacketDecoder  # FFmpeg takes 30 MB

            self._codec, self._packets = codec, PacketDecoder(codec)
        pictures = self._packets.decode(bytes(message.data), tag)
        self._waited = 0 if pictures else self._waited + 1
        if self._waited >= MAX_WAIT:
            raise HstrError(
                f"{self._waited} video packets held no key frame: have the encoder send one "
                "every second or two, in Annex B form and with its parameter sets"
            )
        return pictures

    def flush(self) -> list[tuple[Any, np.ndarray]]:
        """At the end of a recording, the pictures that a stream with B-frames still holds back."""
        return self._packets.flush() if self._packets else []
