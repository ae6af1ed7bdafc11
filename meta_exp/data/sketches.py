"""Recognising a class whose examples were rounded, resized or compressed anew, and so have other hashes.

A sketch is a few sums of an example's values, in the data's own units. A checkpoint keeps some for each class.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.data.samplers import Pool

SIDE, OF_A_CLASS = 4, 8  # A sketch has up to SIDE² values. In float16, a class takes about 256 bytes.
NEARER = 4  # A copy is this many times nearer than the next example.
VALUES_AT_ONCE = 2**21


@dataclass(frozen=True)
class Sketcher:
    """`x` has pictures as uint8, or numbers that `units`, their means and scales, take back to what the file had."""

    x: Tensor
    units: tuple[np.ndarray, np.ndarray]
    targets: Tensor | None
    pool: Pool

    def sample(self, names: set[str]) -> dict[str, Any] | None:
        """What a checkpoint keeps of these classes or groups."""
        rows = np.flatnonzero(self.pool.is_used & np.isin(self.pool.names, [*names])[self._places])
        rows = rows[self._places[rows].argsort(kind="stable")]
        counts = np.unique(self._places[rows], return_counts=True)[1]
        starts = counts.cumsum() - counts
        rows = rows[np.unique(starts[:, None] + counts[:, None] * np.arange(OF_A_CLASS) // OF_A_CLASS)]
        if not len(rows) or (sketches := self._sketches(rows)).shape[1] < 2:  # One number is often near by chance.
            return None
        mean, scale = sketches.mean(axis=0), np.where(np.ptp(sketches, axis=0) > 0, sketches.std(axis=0), 1)
        places, counts = np.unique(self._places[rows], return_counts=True)
        return {
            "names": [self.pool.names[place] for place in places],
            "counts": torch.from_numpy(counts),
            "values": torch.from_numpy((sketches - mean) / scale).half(),
            "mean": mean.tolist(),
            "scale": scale.tolist(),
        }

    def same_classes(self, sample: dict[str, Any]) -> list[tuple[str, str]]:
        """Each pair of a class in `sample` and one here that has copies of most of its sketches."""
        from scipy.spatial import KDTree  # It is slow to import, and most runs start from no weights.

        rows, counts = np.flatnonzero(self.pool.is_used), sample["counts"].numpy()
        if (sketches := self._sketches(rows)).shape[1] != len(sample["mean"]):
            return []
        # An approximate search is far quicker, and can't miss an example that is so much nearer than all others.
        tree = KDTree((sketches - sample["mean"]) / sample["scale"])
        distances, nearest = tree.query(sample["values"].double().numpy(), k=2, eps=1)
        found = np.stack([np.arange(len(counts)).repeat(counts), rows[nearest[:, 0]]])
        # An example counts once, as all of a tight class may lie near it.
        there, copies = np.unique(found[:, NEARER * distances[:, 0] < distances[:, 1]], axis=1)
        pairs, shared = np.unique(np.stack([there, self._places[copies]]), axis=1, return_counts=True)
        is_same = (shared > 1) & (2 * shared > counts[pairs[0]])
        return [(sample["names"][a], self.pool.names[b]) for a, b in pairs.T[is_same]]

    @property
    def _places(self) -> np.ndarray:
        return self.pool.cells // self.pool.n_way

    def _sketches(self, rows: np.ndarray) -> np.ndarray:
        parts = torch.from_numpy(rows).split(max(1, VALUES_AT_ONCE // self.x[0].numel()))
        sketches = np.concatenate([self._sums(self.x[part]) for part in parts])
        if self.targets is None or not self.targets.is_floating_point():
            return sketches
        # Groups may share all their inputs. Their targets then tell them apart, standardised so that units don't count.
        places, sizes = self._places, np.bincount(self._places)
        y = self.targets.double().numpy().ravel()
        y = y - (np.bincount(places, y) / sizes)[places]
        y = y / np.sqrt(np.bincount(places, y**2) / sizes).clip(min=1e-9)[places]
        return np.column_stack([sketches, y[rows]])

    def _sums(self, x: Tensor) -> np.ndarray:
        if x.dtype == torch.uint8:
            small = F.interpolate(x.float(), (SIDE, SIDE), mode="bilinear", antialias=True)
            return small.mean(dim=1).flatten(1).double().numpy()
        means, scales = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in self.units)
        values = (x.double().numpy() * scales + means).reshape(len(x), -1)
        return np.add.reduceat(values, np.unique(values.shape[1] * np.arange(SIDE**2) // SIDE**2), axis=1)
