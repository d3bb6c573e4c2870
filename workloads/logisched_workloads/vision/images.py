"""Open an image as a camera or a phone saved it."""

from pathlib import Path

from logisched import InputError
from logisched.model.errors import extra

with extra("vision"):
    from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_THINNEST = 50  # a detector scales a thinner strip down to nothing


def open_image(path: Path) -> Image.Image:
    """The image, upright and in 8-bit colour. InputError says why it cannot be read."""
    try:
        with Image.open(path, formats=_FORMATS) as file:
            width, height = file.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if max(width, height) > _THINNEST * min(width, height):
                raise ValueError(f"too thin, at {width} x {height} pixels")
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # convert() would clip it to white
                image = image.convert("I").point(lambda level: level / 256)
            return image.convert("RGB")
    except UnidentifiedImageError:
        raise InputError("not a JPEG, PNG, WebP, BMP or TIFF image") from None
    except Image.DecompressionBombError:
        raise InputError(f"larger than {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from None
