"""The step that decodes every image once. What it finds out is remembered until the file changes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foldwise.arrays import Ints
from foldwise.data.cache import cache_file, load_arrays, save_arrays
from foldwise.data.copies.clips import ANCHOR_TAG, encode_anchor_frames
from foldwise.data.copies.prints import PRINT, SIDE, shrink, take_print
from foldwise.data.images import UnreadableImage, decode, reading
from foldwise.data.intensity import PixelEncoding, StoredPixels
from foldwise.data.parallel import ordered_map
from foldwise.data.pictures import full_size
from foldwise.data.preprocessing import AUDIT_PREPROCESSING, Decoded
from foldwise.data.sources import Source, stamp
from foldwise.data.stacks import evenly, open_stack
from foldwise.data.suffixes import VIDEO_SUFFIXES
from foldwise.data.table import Column, Table, objects
from foldwise.files import digest
from foldwise.text import column_key

GRID = 8
_SUMMARIZED_SLICES = 16
FACTS = np.dtype(
    [
        ("key", "S32"),
        ("digest", "S32"),
        ("bytes", np.int64),
        ("size", np.int32, 2),
        ("colours", np.uint8, (GRID, GRID, 3)),
        ("plain", np.bool_),
        ("frames", np.int32),
        ("print", PRINT),
        ("encoding", "S12"),
        ("limits", np.float32, 2),
    ]
)
"""`plain` marks a picture of a few flat tones, as a mask is. `limits` are robust limits of its stored values.

A clip or volume has its number of `frames`, and the looks of a typical one.
"""

Tags = dict[str, str]


def scan(table: Table, name: object) -> Table:
    """Add each image's facts and tags, and reject the unreadable. The last scan of this name is reused.

    The order of the result goes by each file's name and content. Its path would not do: a class folder is a label.
    """
    if not table.has_images:
        facts = np.zeros(len(table), FACTS)
        facts["size"] = 1
        facts["digest"] = facts["print"]["hash"] = [digest(row.cells) for row, *_ in table.rows]
        return replace(table, facts=facts)
    facts, tags, bad = _examine_all(table.sources.tolist(), name)
    columns = {}
    for tag in sorted(set().union(*tags)):
        origin, _, keyword = tag.partition(":")
        values = objects(own.get(tag, "") for own in tags)
        columns[f"{origin}:{column_key(keyword)}"] = Column(keyword, origin, values)  # type: ignore[arg-type]
    table = replace(table, facts=facts).with_columns(columns).rejecting(bad)
    keys = list(
        zip((path.rpartition("/")[2] for path in table.paths), table.facts["digest"].tolist(), table.ids, strict=True)
    )
    order: Ints = np.array(sorted(range(len(table)), key=keys.__getitem__), np.int64)
    return table[order]


def _examine_all(sources: Sequence[Source], name: object) -> tuple[NDArray[np.void], list[Tags], dict[int, str]]:
    file = cache_file("scans", name, FACTS.descr, suffix=".npz")
    stored = load_arrays(file)
    known, known_tags = (stored["facts"], json.loads(stored["tags"].tobytes())) if stored else (np.zeros(0, FACTS), [])
    places = {key: place for place, key in enumerate(known["key"].tolist()) if key}
    keys = [_key(source) for source in sources]
    found = np.array([places.get(key, -1) for key in keys], np.int64)
    facts = known[found] if len(known) else np.zeros(len(sources), FACTS)
    tags: list[Tags] = [known_tags[place] if place >= 0 else {} for place in found.tolist()]
    bad, new = {}, np.flatnonzero(found < 0).tolist()
    for row, result in zip(new, ordered_map(_examine, [sources[row] for row in new]), strict=True):
        if isinstance(result, str):
            bad[row], facts["key"][row] = result, b""
        else:
            facts[row], tags[row] = (keys[row], *result[0]), result[1]
    if len(new) > len(bad):
        save_arrays(file, {"facts": facts, "tags": np.frombuffer(json.dumps(tags).encode(), np.uint8)})
    return facts, tags, bad


def _key(source: Source) -> bytes:
    try:
        return digest(ascii((*source, stamp(source.path))).encode()).encode()
    except OSError:
        return b""


def _examine(source: Source) -> tuple[tuple[Any, ...], Tags] | str:
    """The facts and tags of an image, or why it is unreadable."""
    try:
        with reading(source):
            if stack := open_stack(source):
                decoded, tags = stack.read_frames([stack.typical]), stack.tags
                file = source.stack_digest(), max(source.length, 0) or stamp(source.path)[0] // stack.count
            else:
                content = source.read()
                decoded, tags = decode(source, content, AUDIT_PREPROCESSING)
                file = source.digest(content), len(content)
            (image,) = AUDIT_PREPROCESSING.convert_to_8_bit(decoded)
            if stack and isinstance(decoded, StoredPixels) and decoded.encoding != PixelEncoding.UINT8:
                decoded = stack.read_frames(evenly(stack.count, _SUMMARIZED_SLICES))
            if stack and source.path.lower().endswith(VIDEO_SUFFIXES):
                tags = tags | {ANCHOR_TAG: encode_anchor_frames(source.path)}
            small = shrink(image)
            colours = np.asarray(small.reduce(SIDE // GRID).convert("RGB"))
            looks = (
                full_size(image),
                colours,
                is_plain(image),
                stack.count if stack else 0,
                take_print(image, small),
            )
            return (*file, *looks, *_summarize_intensities(decoded)), tags
    except UnreadableImage as error:
        return error.cause


def _summarize_intensities(decoded: Decoded) -> tuple[str, tuple[float, float]]:
    """Return the `encoding` and the `limits` of `FACTS`."""
    if isinstance(decoded, StoredPixels) and decoded.encoding != PixelEncoding.UINT8:
        return decoded.encoding.value, decoded.compute_limits()
    return PixelEncoding.UINT8.value, (0, 255)


def is_plain(picture: Image.Image) -> bool:
    """Whether it has only a few tones, or only black and white but for what compression does to their edges."""
    counts = picture.resize((SIDE, SIDE), Image.Resampling.NEAREST).convert("L").histogram()
    black, white = sum(counts[:24]), sum(counts[-24:])
    return counts.count(0) >= 256 - 12 or (black + white >= 0.97 * SIDE**2 and min(black, white) > 0)
