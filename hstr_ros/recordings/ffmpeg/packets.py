"""H.264 and H.265 as topics carry them: one frame to a packet, in Annex B form."""

from __future__ import annotations

from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from hstr_ros.core.images import MAX_PIXELS, Size
from hstr_ros.errors import HstrError
from hstr_ros.recordings.ffmpeg.bitstream import LossDetector
from hstr_ros.recordings.ffmpeg.convert import COLOUR_TAGS, Converter, even, to_frame

# Each encoder with its options for no delay. The first that opens is used.
HARDWARE = {"h264_nvenc": {"zerolatency": "1", "delay": "0"}, "h264_nvmpi": {}, "h264_v4l2m2m": {}}
SOFTWARE = {"libx264": {"preset": "ultrafast", "tune": "zerolatency"}}
QP = "20"  # a fixed quantiser keeps the detail that fusion adds, in a third less time than CRF
_MAX_DELAY = 32  # frames that a codec may hold back


class PacketDecoder:
    """Decodes one stream of "h264" or "hevc". Each packet's `tag` comes back with its picture.

    Pictures start at the first key frame, and after a lost or damaged packet at the next one.
    """

    def __init__(self, codec: str) -> None:
        self._codec: Any = av.CodecContext.create(codec, "r")
        self._codec.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
        self._codec.thread_count = 1
        self._losses, self._convert = LossDetector(codec), Converter(self._codec)
        self._tags: dict[int, Any] = {}
        self._count = 0
        self._needs_key_frame = True

    def decode(self, data: bytes, tag: Any) -> list[tuple[Any, np.ndarray]]:
        """The pictures that are ready: usually this packet's, or with B-frames an earlier one's."""
        codec, pictures = self._codec, []
        # H.265 numbers its frames in the order of display, so B-frames would look like losses.
        if self._losses.follows_loss(data) and not (codec.name == "hevc" and codec.has_b_frames):
            pictures = self.flush()
        packet = av.Packet(data or b"\0")  # an empty one would end the stream
        packet.pts = self._count = self._count + 1
        self._tags[self._count] = tag
        self._tags.pop(self._count - _MAX_DELAY, None)
        try:
            return pictures + self._pictures(packet)
        except av.FFmpegError:
            return pictures + self.flush()

    def flush(self) -> list[tuple[Any, np.ndarray]]:
        """The pictures that are still held back. Decoding starts again at the next key frame."""
        pictures = []
        with suppress(av.FFmpegError):
            pictures = self._pictures(None)
        self._codec.flush_buffers()
        self._needs_key_frame = True
        return pictures

    def _pictures(self, packet: Any) -> list[tuple[Any, np.ndarray]]:
        pictures = []
        for frame in self._codec.decode(packet):
            # The H.264 decoder itself waits for a key frame, or for an intra refresh to end.
            self._needs_key_frame &= not (frame.key_frame or self._codec.name == "h264")
            if not (self._needs_key_frame or frame.is_corrupt) and frame.pts in self._tags:
                pictures.append((self._tags.pop(frame.pts), self._convert(frame)))
        return pictures


class Packet(NamedTuple):
    tag: Any  # that came with its image
    data: bytes
    key: bool


class H264Encoder:
    """Encodes with no B-frames, and a key frame each second that carries the parameter sets.

    Images are resized to `size`, made even. With no `bit_rate`, in bits a second, the quality is
    constant. With `hardware`, a hardware encoder is used if FFmpeg can open one.
    """

    def __init__(
        self, size: Size, rate: float, bit_rate: int | None = None, hardware: bool = False
    ) -> None:
        self.size = even(size)
        self._tags: dict[int, Any] = {}
        self._count = 0
        quality = {"qp": QP}
        if bit_rate:
            quality = dict.fromkeys(("b", "maxrate", "bufsize"), str(int(bit_rate)))
        common = {"g": str(max(round(rate), 1)), "bf": "0", **quality, **COLOUR_TAGS}
        for self.name, options in {**(HARDWARE if hardware else {}), **SOFTWARE}.items():
            with suppress(av.FFmpegError, ValueError):
                codec: Any = av.CodecContext.create(self.name, "w")
                (codec.width, codec.height), codec.pix_fmt = self.size, "yuv420p"
                codec.framerate = Fraction(rate).limit_denominator(1001)
                codec.time_base, codec.options = 1 / codec.framerate, {**common, **options}
                codec.thread_count = 1
                codec.open()
                self._codec = codec
                return
        raise HstrError(
            "cannot encode H.264 at {}x{}: use a smaller size, and a PyAV with libx264, "
            "as `pip install av` has".format(*size)
        )

    def encode(self, image: np.ndarray, tag: Any = None) -> list[Packet]:
        """The image's packet. Only a hardware encoder may give it with a later call."""
        frame = to_frame(image, self.size)
        frame.pts = self._count = self._count + 1
        self._tags[self._count] = tag
        self._tags.pop(self._count - _MAX_DELAY, None)
        return [
            Packet(self._tags.pop(packet.pts, tag), bytes(packet), packet.is_keyframe)
            for packet in self._codec.encode(frame)
        ]
