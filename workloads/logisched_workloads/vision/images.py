"""Open an image as a camera or a phone saved it."""

import io
from contextlib import suppress
from pathlib import Path

from logisched import InputError, extra
from logisched.user_files import read_bytes

with extra("vision"):
    import numpy as np
    from PIL import Image, ImageOps, UnidentifiedImageError

MAX_BYTES = 500 * 2**20
MAX_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_THINNEST = 50  # a detector scales a thinner strip down to nothing


def open_image(path: Path) -> Image.Image:
    """The image, upright and in 8-bit colour. InputError says why it cannot be read."""
    data = read_bytes(path, MAX_BYTES)
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if max(width, height) > _THINNEST * min(width, height):
            raise ValueError(f"too thin, at {width} x {height} pixels")
        image.load()
        with suppress(Exception):  # it turns the image, and may then stumble over other tags
            ImageOps.exif_transpose(image, in_place=True)
        return (_in_eight_bits(image) if image.mode[0] in "IF" else image).convert("RGB")
    except UnidentifiedImageError:
        raise InputError("not a JPEG, PNG, WebP, BMP or TIFF image") from None
    except Image.DecompressionBombError:
        raise InputError(f"larger than {MAX_PIXELS // 10**6} megapixels") from None
    except Exception as error:  # Pillow raises many kinds on a damaged file
        raise InputError(str(error) or "damaged") from None


def _in_eight_bits(grey: Image.Image) -> Image.Image:
    """From its darkest to its brightest: 12-bit and thermal cameras use a sliver of their range."""
    levels = np.array(grey, dtype=np.float32)
    known = np.isfinite(levels)
    levels[~known] = darkest = levels[known].min()
    levels -= darkest
    levels *= 255 / (levels.max() or 1)
    return Image.fromarray(levels.round().astype(np.uint8))
