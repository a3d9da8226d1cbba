"""JPEG, PNG, TIFF and their like to pixels and text tags."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from foldwise.data.intensity import StoredPixels, require_finite
from foldwise.data.limits import check_pixels
from foldwise.data.preprocessing import Decoded, PreprocessingConfig
from foldwise.errors import UserError

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "JPEG2000", "PPM")
_PLENTY, _FULL_SIZE = 3, "foldwise size"
_BITS, _PHOTOMETRIC, _ORIENTATION, _PLANAR = 258, 262, 274, 284
_EXIF = ("Make", "Model", "Software", "DateTime", "DateTimeOriginal", "LensModel", "BodySerialNumber")


def decode(content: bytes, config: PreprocessingConfig) -> tuple[Decoded, dict[str, str]]:
    """The upright picture in grey or RGB, and how it was stored and taken.

    A JPEG is decoded at a half, a quarter or an eighth of its size, as long as that leaves three times `config.size`.
    `full_size` gives its own.
    """
    image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
    check_pixels(*image.size)
    if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO is a camera's JPEG with a preview.
        raise UserError("a file with several frames; export the frames that you want as single images")
    stored = image.size
    if config.version > 1:
        image.draft(None, (_PLENTY * config.size, _PLENTY * config.size))
    tiff, exif = dict(getattr(image, "tag_v2", {})), image.getexif()
    bits = content[24] if image.format == "PNG" else int(np.max(tiff.get(_BITS, 8)))
    tags = _storage(image, bits) | _camera(exif)
    if bits > 8 and image.mode in ("RGB", "RGBA") and config.version > 1:  # Pillow would keep only the upper 8 bits.
        return _decode_deep_colour(content, exif.get(_ORIENTATION, 1), is_planar=tiff.get(_PLANAR) == 2), tags
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        is_inverted = tiff.get(_PHOTOMETRIC) == 0 and config.version > 1
        return StoredPixels([require_finite(np.asarray(image))], is_inverted), tags
    image = flattened(image)
    image.info[_FULL_SIZE] = tuple(sorted(stored, reverse=image.width > image.height))
    return [image], tags


def full_size(picture: Image.Image) -> tuple[int, int]:
    return picture.info.get(_FULL_SIZE, picture.size)


def flattened(image: Image.Image) -> Image.Image:
    """In grey or RGB, on white where it is transparent. Grey of more than 8 bits stays as it is."""
    if image.mode.startswith(("I", "F")):
        return image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _decode_deep_colour(content: bytes, orientation: int, is_planar: bool) -> StoredPixels:
    import imagecodecs

    values = imagecodecs.png_decode(content) if content.startswith(b"\x89PNG") else imagecodecs.tiff_decode(content)
    channels = [_apply_orientation(channel, orientation) for channel in np.moveaxis(values, 0 if is_planar else 2, 0)]
    colour_count = 3 if len(channels) > 2 else 1  # Pillow calls 16-bit grey with transparency RGBA.
    colours = np.dstack(channels[:3]) if colour_count == 3 else channels[0]
    opacity = (channels[colour_count] >> 8).astype(np.uint8) if len(channels) > colour_count else None
    return StoredPixels([require_finite(colours)], opacity=opacity)


def _apply_orientation(channel: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turn one channel (height, width) upright by its EXIF orientation."""
    image = Image.fromarray(np.ascontiguousarray(channel))
    image.getexif()[_ORIENTATION] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _storage(image: Image.Image, bits: int) -> dict[str, str]:
    tags = {"file:format": f"{image.format} {image.mode} {bits} {image.info.get('compression', '')}".strip()}
    if tables := getattr(image, "quantization", None):
        sampling = "".join(str(layer[1] * layer[2]) for layer in getattr(image, "layer", ()))
        tags["file:compression"] = f"{sum(tables[min(tables)])} {sampling}"
    return tags


def _camera(exif: Image.Exif) -> dict[str, str]:
    try:
        found = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)} if exif else {}
    except Exception:  # A malformed tag does not spoil the picture.
        return {}
    return {f"exif:{name}": str(found[tag]).strip("\0 ") for name in _EXIF if (tag := ExifTags.Base[name]) in found}
