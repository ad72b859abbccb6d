"""Standard normal noise as a pure function of a session's seed, a lane and that lane's step.

Nothing depends on what a lane is batched with, or on which replica computes it. The bits come
from SplitMix64 (Steele, Lea and Flood, 2014), whose n-th output needs no earlier one. Changing
anything here changes the actions of stored sessions, and needs new formats for them and for
snapshots.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np


def _word(value: int) -> np.ndarray:
    # NumPy combines two arrays faster than an array and a Python integer.
    return np.array(value % 2**64, np.uint64)


_BLOCK_STEPS = 32
_GAMMA = 0x9E3779B97F4A7C15
_MULTIPLIERS = _word(0xBF58476D1CE4E5B9), _word(0x94D049BB133111EB)
_SHIFTS = _word(30), _word(27), _word(31)

# Each 16 bits pick one of 65,536 equally likely quantiles, which reach 4.3 standard deviations.
_LOWER_HALF = np.array(
    list(map(NormalDist().inv_cdf, ((np.arange(2**15) + 0.5) / 2**16).tolist())), np.float32
)
_QUANTILES = np.concatenate([_LOWER_HALF, -_LOWER_HALF[::-1]])


def mix(words: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, in place."""
    words ^= words >> _SHIFTS[0]
    words *= _MULTIPLIERS[0]
    words ^= words >> _SHIFTS[1]
    words *= _MULTIPLIERS[1]
    words ^= words >> _SHIFTS[2]
    return words


def lane_keys(seed: int, lanes: int, first_lane: int = 0) -> np.ndarray:
    """Where each lane's noise starts. Mixing the seed first keeps nearby seeds unrelated."""
    start = mix(np.array([seed], np.uint64))
    numbers = np.arange(first_lane + 1, first_lane + lanes + 1, dtype=np.uint64)
    return mix(start + numbers * _word(_GAMMA))


class Noise:
    """Draws `size` normals for each lane and step."""

    def __init__(self, size: int) -> None:
        words = -(-size // 4)
        self._size = size
        self._stride = _word(words * _GAMMA)
        self._offsets = np.arange(words, dtype=np.uint64) * _word(_GAMMA)
        self._block = lru_cache(maxsize=64)(self._draw_block)

    def __call__(
        self, keys: np.ndarray, steps: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """keys, steps: uint64 [B] -> float32 [B, size]."""
        noise = np.empty((len(keys), self._size), np.float32) if out is None else out
        if len(keys) > 1:
            noise[...] = self._draw(keys, steps)
        else:
            # A lone lane pays for NumPy's calls and not for its numbers, so it draws steps ahead.
            block, row = divmod(steps.item(), _BLOCK_STEPS)
            noise[0] = self._block(keys.item(), block)[row]
        return noise

    def _draw_block(self, key: int, block: int) -> np.ndarray:
        steps = np.arange(block * _BLOCK_STEPS, (block + 1) * _BLOCK_STEPS, dtype=np.uint64)
        return self._draw(_word(key), steps)

    def _draw(self, keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
        words = mix((keys + steps * self._stride)[:, None] + self._offsets)
        return _QUANTILES.take(words.view(np.uint16)[:, : self._size])
