"""Noticing that an H.264 video has lost a whole reference frame, as a recording of a network camera often has.

FFmpeg puts the previous frame in its place and marks nothing, although every frame up to the next key frame is then
wrong. A gap in time proves nothing, since a frame may be dropped before it is encoded. But each slice's header counts
the reference frames in `frame_num` (ITU-T H.264, sections 7.3.2.1, 7.3.3 and 7.4.3).
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_SLICE, _IDR_SLICE, _SEQUENCE_SET, _PICTURE_SET = 1, 5, 7, 8
_PROFILES_WITH_CHROMA_FORMAT = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
_INTRA_SLICE = 2
_HEADER_BYTES = 1024


class _Bits:
    """A reader of the fields at the start of a unit. It raises ValueError if they end too soon."""

    def __init__(self, unit: bytes) -> None:
        payload = unit[1:_HEADER_BYTES].replace(b"\0\0\3", b"\0\0")
        self._bits, self._at = bin(int.from_bytes(b"\1" + payload))[3:], 0

    def fixed(self, count: int) -> int:
        self._at += count
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        return self.fixed(2 * (self._bits.index("1", self._at) - self._at) + 1) - 1


class _Sequence(NamedTuple):
    colour_plane_bits: int
    frame_num_bits: int
    allows_gaps: bool
    has_fields: bool


class ReferenceCounter:
    """A counter follows one video's packets in the order of decoding. `extradata` is the codec's own header."""

    def __init__(self, extradata: bytes) -> None:
        self._sequences: dict[int, _Sequence] = {}
        self._sequence_of_picture_set: dict[int, int] = {}
        self._length_bytes = 0
        self.restart()
        if extradata[:1] == b"\1" and len(extradata) > 6:
            self._read(_configured_units(extradata))
            self._length_bytes = (extradata[4] & 3) + 1
        else:
            self.follows_a_loss(extradata)

    def restart(self) -> None:
        self._last_reference: int | None = None
        self._was_intra = False

    def follows_a_loss(self, packet: bytes) -> bool:
        """Return whether a reference frame is missing between the last packet and this one."""
        return self._read(_prefixed_units(packet, self._length_bytes) if self._length_bytes else _marked_units(packet))

    def _read(self, units: Iterator[bytes]) -> bool:
        with suppress(ValueError, LookupError):  # The decoder reports a header that is damaged.
            for unit in filter(None, units):
                if (kind := unit[0] & 31) == _SEQUENCE_SET:
                    self._sequences.update([_read_sequence(_Bits(unit))])
                elif kind == _PICTURE_SET:
                    bits = _Bits(unit)
                    self._sequence_of_picture_set.update([(bits.golomb(), bits.golomb())])
                elif kind in (_SLICE, _IDR_SLICE):
                    return self._count(_Bits(unit[:32]), is_reference=unit[0] >= 32, is_idr=kind == _IDR_SLICE)
        return False

    def _count(self, bits: _Bits, is_reference: bool, is_idr: bool) -> bool:
        first_block, slice_type, picture_set = bits.golomb(), bits.golomb(), bits.golomb()
        sequence = self._sequences[self._sequence_of_picture_set[picture_set]]
        period = 2**sequence.frame_num_bits
        number, last = bits.fixed(sequence.colour_plane_bits + sequence.frame_num_bits) % period, self._last_reference
        may_start_again = is_idr or (self._was_intra and number == 1)  # An intra frame may reset the count.
        steps = (0, 1) if sequence.has_fields or first_block else (1,)  # A frame's parts share its number.
        is_gap = last is not None and (number - last) % period not in steps
        is_gap = is_gap and not (may_start_again or sequence.allows_gaps)
        if is_reference:
            self._last_reference, self._was_intra = number, slice_type % 5 == _INTRA_SLICE
        elif is_gap:
            self._last_reference = number - 1
        return is_gap


def _read_sequence(bits: _Bits) -> tuple[int, _Sequence]:
    """Return the id and the fields of a sequence parameter set."""
    profile, number, separate_planes = bits.fixed(24) >> 16, bits.golomb(), False
    if profile in _PROFILES_WITH_CHROMA_FORMAT:
        is_444 = bits.golomb() == 3
        separate_planes = is_444 and bool(bits.fixed(1))
        bits.golomb(), bits.golomb(), bits.fixed(1)
        for matrix in range((12 if is_444 else 8) * bits.fixed(1)):
            scale = 8
            for _ in range((16 if matrix < 6 else 64) * bits.fixed(1)):
                code = bits.golomb()
                if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
                    break
    frame_num_bits, order_type = min(16, bits.golomb() + 4), bits.golomb()
    if order_type == 0:
        bits.golomb()
    elif order_type == 1:
        bits.fixed(1), bits.golomb(), bits.golomb()
        for _ in range(bits.golomb()):
            bits.golomb()
    _, allows_gaps, _, _, frames_only = bits.golomb(), bits.fixed(1), bits.golomb(), bits.golomb(), bits.fixed(1)
    return number, _Sequence(2 * separate_planes, frame_num_bits, bool(allows_gaps), not frames_only)


def _marked_units(data: bytes) -> Iterator[bytes]:
    """Yield the start of each unit of a stream that has start codes, as MPEG-TS and RTSP do."""
    return (data[mark.end() : mark.end() + _HEADER_BYTES] for mark in re.finditer(b"\0\0\1", data))


def _prefixed_units(data: bytes, length_bytes: int) -> Iterator[bytes]:
    """Yield the start of each unit of a packet in which lengths come first, as in MP4 and Matroska."""
    at = 0
    while at < len(data):
        length, at = int.from_bytes(data[at : at + length_bytes]), at + length_bytes
        yield data[at : at + min(length, _HEADER_BYTES)]
        at += length


def _configured_units(extradata: bytes) -> Iterator[bytes]:
    """Yield the parameter sets of an MP4's decoder configuration: the sequences' and then the pictures'."""
    at = 5
    for mask in (31, 255):
        count, at = extradata[at] & mask, at + 1
        for _ in range(count):
            length = int.from_bytes(extradata[at : at + 2])
            yield extradata[at + 2 : at + 2 + length]
            at += 2 + length
