"""The one image reader, for the audit, training and prediction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from foldwise.arrays import Ints
from foldwise.data import pictures
from foldwise.data.intensity import Pixels, StoredPixels, require_finite
from foldwise.data.limits import TOO_LARGE
from foldwise.data.parallel import ordered_map
from foldwise.data.preprocessing import Decoded, PreprocessingConfig
from foldwise.data.sources import Source, View
from foldwise.data.stacks import evenly, open_stack
from foldwise.data.suffixes import NIFTI_SUFFIXES, VIDEO_SUFFIXES, is_dicom
from foldwise.errors import UserError, listing

_MOST_LISTED = 50


class UnreadableImage(UserError):
    """One image cannot be decoded."""

    def __init__(self, source: Source, cause: str) -> None:
        super().__init__(source, cause)
        self.source, self.cause = source, cause

    def __str__(self) -> str:
        return f"Cannot read {self.source}: {self.cause.rstrip('.')}."


class BadImages(UserError):
    """Images are missing or unreadable. `bad` has the cause for each id."""

    def __init__(self, bad: dict[str, str]) -> None:
        super().__init__(bad)
        self.bad = bad

    def __str__(self) -> str:
        by_cause = defaultdict(list)
        for name, cause in self.bad.items():
            by_cause[cause].append(name)
        lines, room = [f"{len(self.bad):,} of the images cannot be used."], _MOST_LISTED
        shown = sorted(by_cause.items(), key=lambda item: len(item[1]))[:_MOST_LISTED]
        for done, (cause, names) in enumerate(shown):
            share = min(len(names), room // (len(shown) - done))
            lines.append(f"  {cause}: {listing(names, share)}")
            room -= share
        if len(self.bad) > _MOST_LISTED:
            lines.append("`foldwise check --json` lists them all.")
        return "\n".join([*lines, "Mend them, or add --skip-bad to go on without them."])


class Batch(NamedTuple):
    owners: Ints
    """The position of each picture's case."""
    pixels: Pixels
    """Of shape (len(owners), size, size, 3)."""
    bad: dict[str, str]
    """The cases with a view that was left out of this batch, and the cause."""


@contextmanager
def reading(source: Source) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into an `UnreadableImage`."""
    try:
        yield
    except MemoryError:
        raise
    except FileNotFoundError:
        raise UnreadableImage(source, "no such file") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage(source, "not a JPEG, PNG, TIFF, BMP, WebP or DICOM image") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(source, TOO_LARGE) from None
    except Exception as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise UnreadableImage(source, "the file is truncated" if "truncated" in cause.lower() else cause) from error


def decode(source: Source, content: bytes, config: PreprocessingConfig) -> tuple[Decoded, dict[str, str]]:
    """The upright image, not yet scaled, and its tags, such as `dicom:PatientID`. Call it inside `reading`."""
    if not content:
        raise UserError("the file is empty")
    if source.is_volume or source.path.lower().endswith((*VIDEO_SUFFIXES, *NIFTI_SUFFIXES)):
        raise UserError("a clip or a volume, where a single image is needed")
    if source.shape:
        return StoredPixels([require_finite(np.frombuffer(content, source.dtype).reshape(source.shape))]), {}
    if is_dicom(content) or content[:2] in (b"\x02\x00", b"\x08\x00"):  # Old files start with their first tag.
        from foldwise.data import dicom

        return dicom.decode(content, marks_padding=config.version > 1)
    return pictures.decode(content, config)


def square(picture: Image.Image, size: int) -> Pixels:
    return np.array(picture.resize((size, size), Image.Resampling.BILINEAR).convert("RGB"))


def load_image(source: Source, config: PreprocessingConfig) -> Pixels:
    """The whole picture, resized to (config.size, config.size, 3). Raises `UnreadableImage`. Thread-safe."""
    return load_view(View(source), config)[0]


def load_view(view: View, config: PreprocessingConfig) -> Pixels:
    """Its pictures, as (view.size, size, size, 3). A single image must still be what it was when it was scanned."""
    with reading(source := view.source):
        if view.frames and (stack := open_stack(source)):
            decoded = stack.read_frames(evenly(stack.count, view.frames))
        else:
            content = source.read()
            if view.digest and view.digest != source.digest(content):
                raise UserError("it changed while foldwise was running; run the command again")
            decoded = decode(source, content, config)[0]
        return np.array([square(image, config.size) for image in config.convert_to_8_bit(decoded)])


def has_stack(views: Sequence[View]) -> bool:
    """Whether a case with these views has a volume or a clip of several frames."""
    return any(view.is_stack for view in views)


def find_single_slices(
    ids: Iterable[str], views: Sequence[Sequence[View]], config: PreprocessingConfig
) -> dict[str, str]:
    """Return the cause, by id, for each case that has only single images although the model needs a stack."""
    cause = "a single slice or frame, and the model learned only from whole volumes or clips; give the whole one"
    cases = zip(ids, views, strict=True)
    return {name: cause for name, case_views in cases if config.requires_stack and not has_stack(case_views)}


def load_cases(
    ids: Sequence[str], views: Sequence[Sequence[View]], config: PreprocessingConfig, *, skip_bad: bool, batch: int
) -> Iterator[Batch]:
    """Yield the cases' pictures in order, about `batch` at a time, while threads decode the next ones.

    With `skip_bad`, an unreadable view is listed in a batch's `bad`, so a batch may have no pixels.
    Without it, the first unreadable view ends the batches, and `BadImages` then lists all of them.
    """

    def attempt(view: View) -> Pixels | str:
        try:
            return load_view(view, config)
        except UnreadableImage as error:
            return error.cause

    flat = [view for own in views for view in own]
    step = max(1, batch // max((view.size for view in flat), default=1))
    owners = (owner for owner, own in enumerate(views) for _ in own)
    results = zip(owners, ordered_map(attempt, flat, ahead=step, chunk=max(1, step // 8)), strict=True)
    while chunk := list(islice(results, step)):
        bad = {str(ids[owner]): result for owner, result in chunk if isinstance(result, str)}
        if bad and not skip_bad:
            raise BadImages(bad | {str(ids[owner]): result for owner, result in results if isinstance(result, str)})
        read = [(owner, result) for owner, result in chunk if not isinstance(result, str)]
        pixels = np.concatenate(
            [np.empty((0, config.size, config.size, 3), np.uint8), *(view_pixels for _, view_pixels in read)]
        )
        yield Batch(np.array([owner for owner, own in read for _ in own], np.int64), pixels, bad)
