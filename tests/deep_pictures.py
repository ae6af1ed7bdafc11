"""Pictures with 16 bits for each colour, which Pillow can't write."""

import struct
import zlib


def save_deep_colour(path, pixels, compressed=False):
    """Saves `[rows, columns, 3]` as the PNG or the little-endian TIFF that the path's suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_png(pixels) if path.suffix == ".png" else _tiff(pixels, compressed))
    return path


def _png(pixels):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def _tiff(pixels, compressed):
    data = pixels.astype("<u2").tobytes()
    data, compression = (zlib.compress(data), 8) if compressed else (data, 1)
    rows, columns, _ = pixels.shape
    tags = {256: columns, 257: rows, 258: 16, 259: compression, 262: 2, 273: 122, 277: 3, 278: rows, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data
