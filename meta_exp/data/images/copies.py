"""Finding the pictures that were saved again in another format, quality or size, in near-linear time.

Each picture gets a small sketch. Sorting the sketches by the signs of random projections brings near ones together, so
each is compared only with its next neighbours, in a few such orders. Close pairs are then compared in detail.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.data.images.augment import LUMA

COARSE, FINE = 8, 32  # the sides of the two sketches
# A copy is this close, as a share of the usual distance within a class, and of the picture's own contrast.
CLOSE = 0.15
# Saving again changes a picture all over. So no spot differs by more than these grey levels plus this many RMS errors.
SPOT_LEVELS, SPOT_ERRORS = 2, 10
ORDERS, NEIGHBOURS, BITS = 6, 2, 62
SAMPLE_PAIRS, VALUES_AT_ONCE = 1000, 2**21


def unify_copies(images: Tensor, counts: Sequence[int], hashes: np.ndarray, exact_areas: np.ndarray) -> np.ndarray:
    """The hashes, with one for each picture and all its copies. `images` is sorted by class, as `counts` says.

    Two pictures of one size in formats that lose nothing are copies only if they are equal. Otherwise two people's
    drawings of a plain stroke would be.
    """
    if len(images) < 2 or 0 < exact_areas.min() == exact_areas.max():
        return hashes
    classmates = _classmates(torch.tensor(counts))
    coarse = _sketches(images, torch.arange(len(images)), COARSE)
    pairs = _close_neighbours(coarse, _usual(*coarse[classmates]))
    first, second = pairs.numpy()
    may_differ = (exact_areas[first] != exact_areas[second]) | (exact_areas[first] == 0)
    pairs = pairs[:, torch.from_numpy(may_differ & (hashes[first] != hashes[second]))]
    if not pairs.numel():
        return hashes
    usual = _usual(*(_sketches(images, rows, FINE) for rows in classmates))
    parts = pairs.split(VALUES_AT_ONCE // FINE**2, dim=1)
    detailed = ((_sketches(images, one, FINE), _sketches(images, other, FINE)) for one, other in parts)
    is_copy = torch.cat([_are_close(one, other, usual, FINE) & _differ_evenly(one, other) for one, other in detailed])
    return _lowest_of_connected(hashes, pairs[:, is_copy].numpy())


def _sketches(images: Tensor, rows: Tensor, side: int) -> Tensor:
    """`[rows, values]`: the brightness at `side` × `side`, and the tint more coarsely, as JPEG keeps less of it."""
    sketches = torch.zeros(len(rows), side**2 + 3 * (side // 4) ** 2)
    step = max(1, VALUES_AT_ONCE // images[0].numel())
    for part, sketch in zip(rows.split(step), sketches.split(step), strict=True):
        small = F.adaptive_avg_pool2d(images[part].float(), side).expand(-1, 3, -1, -1)
        grey = (small * torch.tensor(LUMA)[:, None, None]).sum(dim=1, keepdim=True)
        sketch[:] = torch.cat([grey.flatten(1), F.avg_pool2d(small - grey, 4).flatten(1)], dim=1)
    return sketches


def _classmates(counts: Tensor) -> Tensor:
    """`[2, pairs]`, a sample of pairs from one class. They lie far apart in it, as a copy often has a similar name."""
    starts, sizes = (counts.cumsum(0) - counts).repeat_interleave(counts), counts.repeat_interleave(counts)
    rows = (sizes > 1).nonzero().flatten()
    rows = rows[:: 1 + len(rows) // SAMPLE_PAIRS]
    return torch.stack([rows, starts[rows] + (rows - starts[rows] + sizes[rows] // 2) % sizes[rows]])


def _usual(first: Tensor, second: Tensor) -> float:
    return float((first - second).norm(dim=1).median()) if len(first) else 0.0


def _are_close(first: Tensor, second: Tensor, usual: float, side: int) -> Tensor:
    """Two unrelated pictures are about √2 times their contrast apart."""
    distances = (first - second).norm(dim=1)
    is_close = distances <= CLOSE * usual
    grey = first[is_close, : side**2]
    contrasts = (grey - grey.mean(dim=1, keepdim=True)).norm(dim=1) * 2**0.5
    return is_close.masked_scatter(is_close, distances[is_close] <= CLOSE * contrasts)


def _differ_evenly(first: Tensor, second: Tensor) -> Tensor:
    errors = (first - second)[:, : FINE**2].abs()
    return errors.amax(dim=1) <= SPOT_LEVELS + SPOT_ERRORS * errors.square().mean(dim=1).sqrt()


def _close_neighbours(sketches: Tensor, usual: float) -> Tensor:
    """`[2, pairs]`."""
    generator, mean, found = torch.Generator().manual_seed(0), sketches.mean(dim=0), []
    step = VALUES_AT_ONCE // 256
    for _ in range(ORDERS):
        directions = torch.randn(len(mean), BITS, generator=generator)
        signs = ((part @ directions > mean @ directions).numpy() for part in sketches.split(step))
        codes = np.concatenate([np.packbits(part, axis=1) for part in signs]).view(">u8")[:, 0]
        order = torch.from_numpy(codes.astype(np.uint64).argsort())
        for start in range(0, len(order), step):
            rows = order[start : start + step + NEIGHBOURS]
            near = sketches[rows]
            for gap in range(1, NEIGHBOURS + 1):
                is_close = _are_close(near[:-gap], near[gap:], usual, COARSE)
                found.append(torch.stack([rows[:-gap], rows[gap:]])[:, is_close])
    low, high = torch.cat(found, dim=1).sort(dim=0).values
    keys = (low * len(sketches) + high).unique()
    return torch.stack([keys // len(sketches), keys % len(sketches)])


def _lowest_of_connected(hashes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # It is slow to import, and most folders have no copy.

    values, nodes = np.unique(hashes, return_inverse=True)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(nodes[pairs])), shape=(len(values), len(values)))
    components = csgraph.connected_components(graph, directed=False)[1]
    return values[np.unique(components, return_index=True)[1]][components[nodes]]
