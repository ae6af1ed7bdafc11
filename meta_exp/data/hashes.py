"""Hashes of examples' contents, which are the same on every machine, and whether equal ones mean a copy."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

BLOCKS = 8  # An example's values are hashed in this many parts.
BEYOND_CHANCE = 20  # Equal rows are copies if there are this many times as many as chance explains.


def hash_bytes(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def hash_texts(texts: Sequence[str]) -> np.ndarray:
    """Letter case and spacing make no other text."""
    keys = (" ".join(text.casefold().split()).encode(errors="backslashreplace") for text in texts)
    return np.fromiter(map(hash_bytes, keys), np.int64, len(texts))


def hash_arrays(arrays: Sequence[np.ndarray], names: Sequence[str]) -> tuple[np.ndarray, bool]:
    """The `hashes` and `equal_by_chance` of `LabelledExamples`. `names` has each example's class or group."""

    def blocks(array: np.ndarray) -> list[int]:
        bits, n = _bits(array.ravel()).data, array.size
        return [hash_bytes(bits[place * n // BLOCKS : (place + 1) * n // BLOCKS]) for place in range(BLOCKS)]

    return _joined(np.fromiter(map(blocks, arrays), (np.int64, BLOCKS), len(arrays)).T, names)


def hash_columns(columns: Iterable[np.ndarray], n_columns: int, names: Sequence[str]) -> tuple[np.ndarray, bool]:
    """The same for the rows of a table. A column holds real numbers, or the hashes of texts."""
    blocks = np.zeros((BLOCKS, len(names)), np.int64)
    for place, column in enumerate(columns):
        block = place * BLOCKS // n_columns
        blocks[block] = _mixed(blocks[block], _bits(column) if column.dtype.kind == "f" else column)
    return _joined(blocks, names)


def places_of(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The different names in order, and the place of each of `names` among them."""
    place = {name: number for number, name in enumerate(sorted(set(names)))}
    return list(place), np.fromiter(map(place.__getitem__, names), np.int64, len(names))


def digest_of(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, tuple):
            part = digest_of(*part)
        digest.update(
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray | Tensor) else ascii(part).encode()
        )
    return digest.hexdigest()[:16]


def _joined(blocks: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, bool]:
    """Where rows can be equal by chance, many more are equal in all blocks but one. A copy makes no such near miss.

    So the near misses tell how many equal rows to expect: the pairs that agree outside a block, times the share of
    pairs that agree in it. That is too few for a block that follows from the others, so the largest estimate counts.
    """
    blocks = np.stack([_mixed(block, np.full_like(block, place)) for place, block in enumerate(blocks)])
    hashes = blocks.sum(axis=0)
    counts = np.unique(hashes, return_counts=True)[1]
    if len(counts) == len(hashes):
        return hashes, False
    varying, places = [block for block in blocks if (block != block[0]).any()], places_of(names)[1]
    # One of just two values may follow from the other, which leaves no near miss. But chance repeats across classes.
    n_within = len(hashes) - len(np.unique(_mixed(places, hashes)))
    fewest_blocks = 2 if 2 * n_within > len(hashes) - len(counts) else 3
    if len(varying) < fewest_blocks or BEYOND_CHANCE * len(counts) < len(hashes):
        return hashes, True
    expected = 0.0
    for parts in (np.zeros_like(places), places):  # Rows of one class are more often alike.
        rows = np.unique(_mixed(parts, hashes), return_index=True)[1]
        pairs = _equal_pairs(parts[rows], parts[rows]).clip(min=1)
        for block in varying:
            inside, outside = (_equal_pairs(parts[rows], key[rows]) for key in (block, hashes - block))
            expected = max(expected, float((inside * outside / pairs).sum()))
    return hashes, BEYOND_CHANCE * expected > int((counts > 1).sum())


def _equal_pairs(parts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each part, the number of pairs of its rows that have the same key."""
    _, rows, counts = np.unique(_mixed(parts, keys), return_index=True, return_counts=True)
    return np.bincount(parts[rows], counts * (counts - 1) / 2)


def _bits(values: np.ndarray) -> np.ndarray:
    """Equal numbers get equal bits, whatever their type. Adding zero turns −0 into 0."""
    values = values.astype(np.float64) + 0.0
    return np.where(np.isnan(values), np.nan, values).view(np.int64)


def _mixed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A hash of each pair, with the constants of SplitMix64."""
    bits = first.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + second.view(np.uint64) + np.uint64(1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return (bits ^ bits >> np.uint64(31)).view(np.int64)
