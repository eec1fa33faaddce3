"""H.264 as RTP over UDP, which QGroundControl and other ground stations play."""

from __future__ import annotations

import re
import time
from fractions import Fraction
from typing import Any

import av

from hstr_ros.errors import HstrError

CLOCK_RATE = 90_000  # Hz, as RTP has it for video


class RtpSender:
    """The socket opens with the first packet, so the network need not be up at the start."""

    def __init__(self, address: str) -> None:
        match = re.fullmatch(r"(?:(?:udp|rtp)://)?([\w.-]+):(\d+)", address)
        if not match or not 0 < int(match[2]) < 65535:
            raise HstrError(f"h264_rtp is {address!r}: write HOST:PORT, such as 192.168.1.5:5600")
        self._url = f"rtp://{match[1]}:{match[2]}"
        self._container: Any = None
        self._ticks = 0

    def send(self, data: bytes) -> None:
        """Send one frame's Annex B bytes. Its time is now, since stamps may loop or stand still."""
        self._ticks = max(round(time.monotonic() * CLOCK_RATE), self._ticks + 1)
        try:
            if self._container is None:
                self._container = av.open(self._url, "w", format="rtp")
                self._container.add_stream("h264")
            packet = av.Packet(data)
            packet.stream, packet.time_base = self._container.streams[0], Fraction(1, CLOCK_RATE)
            packet.pts = packet.dts = self._ticks
            self._container.mux(packet)
        except av.FFmpegError as error:
            self._container = None
            raise HstrError(
                f"cannot send to {self._url} ({error.strerror}): check h264_rtp and the network"
            ) from None
