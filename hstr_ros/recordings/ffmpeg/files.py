"""Read any video file with its own times, and write H.264 in MP4."""

from __future__ import annotations

import math
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Iterator

import av
import numpy as np

from hstr_ros.core.images import MAX_PIXELS, check_size, size_of
from hstr_ros.errors import HstrError
from hstr_ros.recordings.ffmpeg.convert import COLOUR_TAGS, Converter, even, to_frame
from hstr_ros.recordings.ffmpeg.packets import QP

TICKS = 90_000  # a second, in the files that are written
_SEEK_EARLY = 3.0  # seconds; MPEG-TS has no index, and a seek lands between key frames
# Older PyAV refuses a file whose metadata is not UTF-8.
_ANY_METADATA: Any = {"metadata_errors": "ignore"} if av.__version__ < "17" else {}


class VideoFile:
    """`rate` and `count` are what the header says, or 0. `damage` is known after reading."""

    def __init__(self, path: Path) -> None:
        self.path, self.damage = path, ""
        with self._open() as (container, stream):
            self.rate = float(stream.average_rate or stream.guessed_rate or 0)
            if stream.start_time is None:  # a bare stream, whose container guesses 25 Hz
                self.rate = float(stream.codec_context.framerate or self.rate)
            self.count = stream.frames or round((container.duration or 0) / 1e6 * self.rate)

    def read(
        self, start: float = 0, end: float = math.inf, spacing: float = 0
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Stamps, in seconds from the first frame, and pictures at least `spacing` apart."""
        with self._open() as (container, stream):
            convert = Converter(stream.codec_context, stream.sample_aspect_ratio)
            first, period = stream.start_time, 1 / (self.rate or 30)
            if container.format.name == "avi" and stream.codec_context.has_b_frames:
                first = None  # AVI has no times for reordered frames, so they are counted
            if start > _SEEK_EARLY and first is not None:
                container.seek(first + int((start - _SEEK_EARLY) / stream.time_base), stream=stream)
            stamp, due = -period, start
            for frame in self._decode(container, stream):
                timed = first is not None and frame.pts is not None
                stamp = float((frame.pts - first) * stream.time_base) if timed else stamp + period
                if stamp >= end - 1e-6:
                    return
                if stamp >= due - 1e-6:
                    due = stamp + spacing if spacing else start
                    yield stamp, convert(frame)

    def _decode(self, container: Any, stream: Any) -> Iterator[Any]:
        """Every frame that can be decoded. What is wrong with the rest goes into `damage`."""
        reached = 0.0  # by any stream, since the container's duration is that of the longest
        for packet in _packets(container):
            if packet and packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                reached = max(reached, float(end))
            if packet is None or (packet.size and packet.stream.index == stream.index):
                try:
                    frames = stream.codec_context.decode(packet)
                except av.error.MemoryError:
                    raise
                except av.FFmpegError:
                    self.damage, frames = "damaged", []
                if any(each.is_corrupt for each in frames) or (packet and packet.is_corrupt):
                    self.damage = "damaged"
                yield from (each for each in frames if not each.is_corrupt)
        if reached and reached < (container.duration or 0) / 1e6 - 1.5 / (self.rate or 30):
            self.damage = "cut short"

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        # A playlist must not reach the network. PyAV 12 crashes on FLV if these go in `options`.
        local = {"protocol_whitelist": "file"}
        try:
            container = av.open(str(self.path.resolve()), container_options=local, **_ANY_METADATA)
        except av.FFmpegError as error:
            raise HstrError(
                f"{self.path} is not a readable video ({error.strerror}): give another. If the "
                "camera lost power, the file lacks its index, which a tool like untrunc can rebuild"
            ) from None
        with container:
            # A drone's file may also hold a thumbnail or a small preview.
            streams = [each for each in container.streams.video if each.codec_context]
            if not streams:
                raise HstrError(f"{self.path} holds no video that FFmpeg knows: convert it to MP4")
            stream = max(streams, key=lambda s: (bool(s.average_rate), s.codec_context.width))
            codec = stream.codec_context
            check_size((codec.width, codec.height), f"a frame of {self.path}")
            codec.options = {"max_pixels": str(MAX_PIXELS)}
            yield container, stream


def _packets(container: Any) -> Iterator[Any]:
    """Up to the end of the file or to a fault in it. Then None, which drains a decoder."""
    with suppress(av.FFmpegError):
        yield from container.demux()
    yield None


class VideoWriter:
    """Writes an MP4 that browsers play. The first frame sets the size, made even.

    Use it in a `with` block. `rate` spaces the frames that come without a stamp.
    """

    def __init__(self, path: Path, rate: float, qp: str = QP) -> None:
        self._container: Any = av.open(
            str(path.resolve()), "w", "mp4", container_options={"movflags": "+faststart"}
        )
        self._rate, self._qp = Fraction(rate).limit_denominator(1001), qp
        self._stream: Any = None
        self._first, self._ticks = 0.0, -1

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        with self._container:
            if self._stream and not error_type:
                self._mux(self._stream.encode(None))

    def write(self, image: np.ndarray, stamp: float | None = None) -> None:
        """A stamp that does not advance, as in a looping bag, is put one period after the last."""
        if self._stream is None:
            self._open(image)
        ticks = None if stamp is None else round((stamp - self._first) * TICKS)
        if ticks is None or self._ticks < 0 or not 0 < ticks - self._ticks < 3600 * TICKS:
            ticks = 0 if self._ticks < 0 else self._ticks + round(TICKS / self._rate)
            self._first = (stamp or 0) - ticks / TICKS
        frame = to_frame(image, self._size)
        frame.pts, frame.time_base, self._ticks = ticks, Fraction(1, TICKS), ticks
        self._mux(self._stream.encode(frame))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = round(TICKS / self._rate)  # or players would drop the last frame
            self._container.mux(packet)

    def _open(self, image: np.ndarray) -> None:
        options = {"preset": "ultrafast", "qp": self._qp, "g": str(math.ceil(2 * self._rate))}
        self._stream = self._container.add_stream("libx264", self._rate)
        codec = self._stream.codec_context
        self._size = codec.width, codec.height = even(size_of(image))
        codec.pix_fmt = "yuv420p"
        codec.options = {**options, **COLOUR_TAGS}
        codec.time_base, codec.thread_type = Fraction(1, TICKS), "FRAME"
        try:
            self._container.start_encoding()
        except av.error.ExternalError:
            raise HstrError(
                f"H.264 cannot hold a picture of {codec.width}x{codec.height}: use a smaller size"
            ) from None
