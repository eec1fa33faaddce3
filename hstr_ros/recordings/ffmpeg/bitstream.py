"""Notice a lost H.264 or H.265 packet, from the frame numbers in the slice headers.

FFmpeg hides such a loss: it goes on decoding from the wrong picture, and flags nothing.
The fields and their order are those of section 7.3 in ITU-T H.264 and H.265.
"""

from __future__ import annotations

import re
from contextlib import suppress

START_CODE = b"\0\0\1"
_HEADER_BYTES = 512  # of a NAL unit: enough for every field that is read
_H264_HIGH_PROFILES = 44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._bits, self._at = "".join(f"{b:08b}" for b in data.replace(b"\0\0\3", b"\0\0")), 0

    def read(self, count: int) -> int:
        self._at += count
        return int(self._bits[self._at - count : self._at], 2) if count else 0

    def golomb(self, skip: int = 0) -> int:
        """An unsigned Exp-Golomb number, after skipping `skip` others."""
        for _ in range(skip + 1):
            zeros = self._bits.index("1", self._at) - self._at
            value = self.read(2 * zeros + 1) - 1
        return value


class LossDetector:
    """Follows one stream, whose `codec` is "h264" or "hevc"."""

    def __init__(self, codec: str) -> None:
        self._read_unit = self._read_h264 if codec == "h264" else self._read_hevc
        self._width = 0  # bits of a frame's number, known from the sequence parameter set
        self._extra_bits, self._output_flag = 0, 0  # from H.265's picture parameter set
        self._last: int | None = None  # number
        self._step = 1  # between the last two numbers; some H.265 encoders count in twos

    def follows_loss(self, packet: bytes) -> bool:
        """Whether a frame is missing before this packet. Give it every packet, in order."""
        for start in re.finditer(START_CODE, packet):
            with suppress(ValueError):  # a damaged header is for the decoder to refuse
                lost = self._read_unit(_Bits(packet[start.end() : start.end() + _HEADER_BYTES]))
                if lost is not None:
                    return lost
        return False

    def _skips(self, number: int, counts: bool = True) -> bool:
        step = 0 if self._last is None else (number - self._last) % 2**self._width
        self._last = number if counts else self._last
        usual, self._step = self._step, max(step, 1)
        return step > usual

    def _read_h264(self, bits: _Bits) -> bool | None:
        is_reference, kind = bits.read(3), bits.read(5)
        if kind == 7:
            profile = bits.read(24) >> 16
            bits.golomb()
            if profile in _H264_HIGH_PROFILES:
                full_chroma = bits.golomb() == 3
                bits.read(full_chroma)
                bits.golomb(1)
                for index in range((8 + 4 * full_chroma) * (bits.read(2) & 1)):
                    _skip_scaling_list(bits, (16 if index < 6 else 64) * bits.read(1))
            self._width = min(bits.golomb() + 4, 16)
        elif kind == 5:
            self._last = 0
            return False
        elif kind == 1 and self._width:
            bits.golomb(2)
            return self._skips(bits.read(self._width), counts=bool(is_reference))
        return None

    def _read_hevc(self, bits: _Bits) -> bool | None:
        kind = bits.read(16) >> 9
        if kind == 33:
            layers = bits.read(8 + 96) >> 97 & 7
            flags = [bits.read(2) for _ in range(8 if layers else 0)][:layers]
            bits.read(sum(88 * (each >> 1) + 8 * (each & 1) for each in flags))
            bits.read(bits.golomb(1) == 3)
            bits.golomb(1)
            self._width = min(bits.golomb(2 + 4 * bits.read(1)) + 4, 16)
        elif kind == 34:
            bits.golomb(1)
            self._output_flag, self._extra_bits = bits.read(2) & 1, bits.read(3)
        elif 16 <= kind < 24:  # a key frame; only an IDR one starts the count again
            self._last = 0 if kind in (19, 20) else None
            return False
        elif kind < 16 and self._width and bits.read(1):
            bits.golomb()
            bits.read(self._extra_bits)
            bits.golomb()
            bits.read(self._output_flag)
            return self._skips(bits.read(self._width))
        return None


def _skip_scaling_list(bits: _Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = bits.golomb()
        scale = (scale + (code + 1) // 2 * (1 if code % 2 else -1)) % 256
        if not scale:
            return
