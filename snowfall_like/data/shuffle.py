"""A random permutation that is computed, not stored."""

import hashlib

_ROUNDS = 6


class Permutation:
    """A pseudo-random order of range(size), chosen by `keys`, in constant memory.

    A Feistel network permutes the numbers below the next power of four; applying it again until
    the result is below `size` permutes range(size).
    """

    def __init__(self, size: int, *keys: int) -> None:
        self._size = size
        self._key = repr(tuple(map(int, keys)))
        self._half_bits = max(2, ((size - 1).bit_length() + 1) // 2)

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self._size:
            raise IndexError(index)
        mask = (1 << self._half_bits) - 1
        while True:
            left, right = index >> self._half_bits, index & mask
            for round_ in range(_ROUNDS):
                digest = hashlib.blake2s(f"{self._key}{round_} {right}".encode(), digest_size=8)
                left, right = right, left ^ (int.from_bytes(digest.digest(), "little") & mask)
            index = left << self._half_bits | right
            if index < self._size:
                return index
