"""A compiled scanner for the plain lines of a large ARPA file.

It gives up on a block with anything unusual in it. The line-by-line parser then reads that block,
and alone decides what is an error.
"""

import numpy as np
from numba import njit

_NEWLINE, _TAB, _SPACE, _MINUS, _POINT, _ZERO, _E = b"\n\t -.0e"
_POWERS_OF_TEN = 10.0 ** np.arange(100)


class Scanner:
    def __init__(self, words: dict[str, int]) -> None:
        self._ids = np.array(list(words.values()), np.int32)
        encoded = [word.encode() for word in words]
        self._letters = np.frombuffer(b"".join(encoded), np.uint8)
        self._offsets = np.cumsum([0, *map(len, encoded)])
        self._slots = np.full(4 << len(words).bit_length(), -1, np.int32)
        _fill(self._slots, self._letters, self._offsets)

    def scan(self, text: str, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Word ids (M, order), log-probabilities and back-offs of lines that end in a newline."""
        data = np.frombuffer(text.encode(), np.uint8)
        lines = np.count_nonzero(data == _NEWLINE)
        ngrams, weights = np.empty((lines, order), np.int32), np.zeros((2, lines))
        rows = _scan(data, self._slots, self._letters, self._offsets, ngrams, weights)
        log_probs, backoffs = weights[:, :rows]
        return None if rows < 0 else (self._ids[ngrams[:rows]], log_probs, backoffs)


@njit(cache=True, nogil=True)
def _hash(data: np.ndarray, begin: int, end: int) -> int:
    value = 0
    for position in range(begin, end):
        value = ((value ^ data[position]) * 16777619) & 0xFFFFFFFF
    return value ^ (value >> 15)


@njit(cache=True, nogil=True)
def _fill(slots: np.ndarray, letters: np.ndarray, offsets: np.ndarray) -> None:
    for word in range(len(offsets) - 1):
        slot = _hash(letters, offsets[word], offsets[word + 1]) & (len(slots) - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = word


@njit(cache=True, nogil=True)
def _number(data: np.ndarray, begin: int, end: int) -> float:
    """The value of [-]digits[.digits][e-digits], or NaN."""
    sign = -1.0 if data[begin] == _MINUS else 1.0
    value, digits, shift, after_point = 0.0, 0, 0, False
    for position in range(begin + (sign < 0), end):
        byte = data[position]
        if _ZERO <= byte <= _ZERO + 9:
            value = value * 10.0 + (byte - _ZERO)
            digits += 1
            shift += after_point
        elif byte == _POINT and not after_point:
            after_point = True
        elif byte == _E and position + 4 == end and data[position + 1] == _MINUS:
            tens, ones = np.int64(data[end - 2]) - _ZERO, np.int64(data[end - 1]) - _ZERO
            if not (0 <= tens <= 4 and 0 <= ones <= 9):
                return np.nan
            shift += int(10 * tens + ones)
            break
        else:
            return np.nan
    return sign * value / _POWERS_OF_TEN[shift] if 0 < digits < 40 else np.nan


@njit(cache=True, nogil=True)
def _scan(
    data: np.ndarray,
    slots: np.ndarray,
    letters: np.ndarray,
    offsets: np.ndarray,
    ngrams: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Fill `ngrams` and `weights` and return the number of rows, or -1 to give up."""
    order = ngrams.shape[1]
    row = field = begin = 0
    for end in range(len(data)):
        byte = data[end]
        if byte > _SPACE or (byte != _SPACE and byte != _TAB and byte != _NEWLINE):
            continue
        if end > begin:
            if field == 0 or field == order + 1:
                value = _number(data, begin, end)
                if np.isnan(value) or (field == 0 and value > 0.0):
                    return -1
                weights[min(field, 1), row] = value
            elif field <= order:
                slot = _hash(data, begin, end) & (len(slots) - 1)
                while True:
                    word = slots[slot]
                    if word < 0:
                        return -1
                    start, same = offsets[word], 0
                    if offsets[word + 1] - start == end - begin:
                        while same < end - begin and letters[start + same] == data[begin + same]:
                            same += 1
                    if same == end - begin:
                        break
                    slot = (slot + 1) & (len(slots) - 1)
                ngrams[row, field - 1] = word
            else:
                return -1
            field += 1
        begin = end + 1
        if byte == _NEWLINE and field:
            if field <= order:
                return -1
            row, field = row + 1, 0
    return row
