"""Generated image files."""

import numpy as np
from PIL import Image


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def class_folders(root, names, each=3, size=8, seed=0):
    """A class is a pattern of its own, and each image adds a little noise to it. `each` may vary by class."""
    names = [f"class{number:02}" for number in range(names)] if isinstance(names, int) else names
    noise = np.random.default_rng([seed, *root.name.encode()])
    for name, count in zip(names, np.broadcast_to(each, len(names)), strict=True):
        pattern = np.random.default_rng(list(name.encode())).integers(20, 236, (size, size, 3))
        for number in range(count):
            save(root / name / f"{number}.png", (pattern + noise.integers(-20, 20, pattern.shape)).astype(np.uint8))
    return root
