"""What is kept of a stream that is longer than ``max_output``."""

from __future__ import annotations

import codecs

_GAP = "\n[... {} bytes cut ...]\n"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))  # in UTF-8, no character starts with one of these


class Head:
    """Keeps the first ``cap`` bytes."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._head = bytearray()
        self._length = 0

    def extend(self, chunk: bytes) -> None:
        self._head += chunk[: self._cap - len(self._head)]
        self._length += len(chunk)

    @property
    def truncated(self) -> bool:
        return self._length > self._cap

    def text(self) -> str:
        return _decode(self._head, whole=not self.truncated)


class HeadAndTail(Head):
    """Keeps both ends, because a traceback comes last. With the line that marks the gap, that is ``cap`` bytes."""

    def __init__(self, cap: int) -> None:
        super().__init__(cap)
        self._tail = bytearray()

    def extend(self, chunk: bytes) -> None:
        super().extend(chunk)
        self._tail += chunk
        del self._tail[: -self._cap]

    def text(self) -> str:
        each = (self._cap - len(_GAP.format(self._length))) // 2
        if not self.truncated or each < 1:
            return super().text()
        head, tail = self._head[:each], self._tail[-each:].lstrip(_CONTINUATION_BYTES)
        gap = _GAP.format(self._length - len(head) - len(tail))
        return _decode(head, whole=False) + gap + _decode(tail, whole=True)


def _decode(data: bytearray, *, whole: bool) -> str:
    """Unless data is whole, leave out a last character that was cut in two."""
    return codecs.getincrementaldecoder("utf-8")(errors="replace").decode(data, final=whole)
