"""DICOM files to pixel values and text tags. Imported only when one is met."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from foldwise.arrays import Bools
from foldwise.data.intensity import StoredPixels, require_finite
from foldwise.data.limits import check_pixels
from foldwise.errors import UserError
from foldwise.files import digest

T = TypeVar("T")

# Scanners break the standard in harmless ways, and pydicom would say so once for each file.
warnings.filterwarnings("ignore", category=UserWarning, module="pydicom")

# Where several decoders could serve, take the one that raises on damaged data and lets other threads run.
_DECODERS = {uid.JPEGBaseline8Bit: "pillow", uid.RLELossless: "pydicom"}
_DECODERS |= dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg")
_SHORT_VALUES = {"AS", "CS", "DA", "DS", "IS", "LO", "SH", "UI", "US"}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError, FileNotFoundError):
        raise
    except Exception as error:
        raise UserError(f"a damaged or unsupported DICOM ({error}); export it again, uncompressed") from error


def header(file: str | io.BytesIO, names: Any = None) -> pydicom.Dataset:
    """The tags before the pixels: all, or those with these names."""
    return pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=names)


def guarded(file: str | io.BytesIO, task: Callable[[], T]) -> T:
    """Run a task that decodes such a file. GDCM's decoders abort on damaged data, so they get another process."""
    with explained():
        syntax = _syntax(header(file, ["Rows"]))
        if not syntax.is_compressed or syntax in _DECODERS:
            return task()
        from foldwise.data.isolation import isolated

        return isolated(task)


def decode(content: bytes, marks_padding: bool) -> tuple[StoredPixels, dict[str, str]]:
    """The pixels of a single image, and its `tags`. With `marks_padding`, pixels outside the scanned field are NaN."""
    return guarded(io.BytesIO(content), partial(_decode, content, marks_padding))


def decode_frames(frames: Sequence[tuple[str, int]]) -> StoredPixels:
    """Frames of one size, each by its file and number. Only they are read."""
    headers = {path: header(path) for path in dict.fromkeys(path for path, _ in frames)}
    return _apply_lookup_tables([(headers[path], at, _stored(headers[path], path, at)) for path, at in frames], True)


def tags(file: pydicom.Dataset) -> dict[str, str]:
    """The short public ones, and how the pixels are stored."""
    found = {"file:format": f"DICOM {file.get('PhotometricInterpretation')} {file.get('BitsStored')}"}
    for tag in list(file.keys()):
        if tag.is_private:
            continue
        try:
            element = file[tag]
        except Exception:  # A malformed tag does not spoil the picture.
            continue
        if element.keyword and element.VR in _SHORT_VALUES and element.VM == 1:
            found[f"dicom:{element.keyword}"] = str(element.value).strip()
        elif element.keyword == "PatientName" and (name := str(element.value or "").strip("^ ")):
            found["dicom:PatientName"] = digest(name.casefold())  # It groups images, and must reach no output.
        elif element.keyword == "ImageOrientationPatient" and element.VM == 6:
            found["file:plane"] = " ".join(f"{float(part):z.1f}" for part in element.value)
    return found | {"file:compression": str(_syntax(file))}


def holder(file: pydicom.Dataset, frame: int, sequence: str) -> pydicom.Dataset:
    """Where a frame's tags stand. Enhanced DICOM keeps them in functional groups."""
    groups = [*file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]]
    groups += file.get("SharedFunctionalGroupsSequence", [])
    return next((item for group in groups for item in group.get(sequence, [])), file)


def _syntax(file: pydicom.Dataset) -> uid.UID:
    return file.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value


def _decode(content: bytes, marks_padding: bool) -> tuple[StoredPixels, dict[str, str]]:
    file = pydicom.dcmread(io.BytesIO(content), force=True)
    if not any(name in file for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UserError("no DICOM pixel data; it is cut short, or is not an image")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise UserError("a multi-frame DICOM, where a single image is needed; export the frame that you want")
    return _apply_lookup_tables([(file, 0, _stored(file, file, None))], marks_padding), tags(file)


def _stored(file: pydicom.Dataset, origin: pydicom.Dataset | str, frame: int | None) -> NDArray[Any]:
    check_pixels(file.Columns, file.Rows)
    syntax = _syntax(file)
    origin = pydicom.dcmread(origin) if isinstance(origin, str) and syntax.is_deflated else origin
    values = pixel_array(origin, index=frame, decoding_plugin=_DECODERS.get(syntax, ""))
    if values.shape[:2] != (file.Rows, file.Columns) or (values.ndim == 3) != (file.SamplesPerPixel == 3):
        raise UserError("the pixel data do not have the shape that the DICOM header states")
    return values


def _apply_lookup_tables(
    frames: Sequence[tuple[pydicom.Dataset, int, NDArray[Any]]], marks_padding: bool
) -> StoredPixels:
    """Each frame comes as its file's header, its index in that file and its stored values."""
    first_header = frames[0][0]
    if first_header.PhotometricInterpretation == "PALETTE COLOR":
        return StoredPixels(
            [apply_color_lut(values, first_header)[..., :3] for _, _, values in frames], container="dicom"
        )
    if first_header.SamplesPerPixel == 3:
        return StoredPixels([values for _, _, values in frames], container="dicom")
    rescaled_frames = []
    for file, index, values in frames:
        rescaled = require_finite(_rescaled(holder(file, index, "PixelValueTransformationSequence"), values))
        padding = _padding(first_header, values) if marks_padding else None
        if padding is not None and padding.any():
            rescaled = np.where(padding, np.nan, rescaled)
        rescaled_frames.append(rescaled)
    common_type = np.result_type(*{frame.dtype for frame in rescaled_frames})
    return StoredPixels(
        [frame.astype(common_type, copy=False) for frame in rescaled_frames],
        is_inverted=first_header.PhotometricInterpretation == "MONOCHROME1",
        container="dicom",
        modality=str(first_header.get("Modality") or "").upper(),
    )


def _padding(file: pydicom.Dataset, values: NDArray[Any]) -> Bools | None:
    """The pixels that lie outside the scanner's field, by their stored value or range of values."""
    ends = [file.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    signed = values.dtype.kind == "i"
    # Files often store the tag with the other sign than the pixels have.
    numbers = [
        int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in ends if end not in (None, b"")
    ]
    numbers = [(number + 2**15) % 2**16 - 2**15 if signed else number % 2**16 for number in numbers]
    return (values >= min(numbers)) & (values <= max(numbers)) if numbers else None


def _rescaled(said: pydicom.Dataset, values: NDArray[Any]) -> NDArray[Any]:
    """An empty or zero slope is 1, and an empty intercept 0."""
    if said.get("ModalityLUTSequence"):
        return apply_modality_lut(values, said)
    slope, intercept = float(said.get("RescaleSlope") or 1), float(said.get("RescaleIntercept") or 0)
    return values if (slope, intercept) == (1, 0) else values.astype(float) * slope + intercept
