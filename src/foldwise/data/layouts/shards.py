"""WebDataset shards: tar files in which `key.jpg` has its class in `key.cls`, or its columns in `key.json`."""

import json
import re
import tarfile
import zlib
from collections import defaultdict
from pathlib import Path

from foldwise.data.limits import check_rows
from foldwise.data.parts import part_named
from foldwise.data.sheets import Row
from foldwise.data.sources import Source, unpacked
from foldwise.data.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from foldwise.data.table import Entry, Table
from foldwise.data.walk import is_hidden
from foldwise.errors import UserError, counted, listing
from foldwise.text import column_key

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")


def read_shards(root: Path, shards: list[str]) -> Table:
    """Read these shards under `root`. A word such as `test` in a shard's path gives its part."""
    entries: list[Entry] = []
    headers: dict[str, str] = {}
    bad: dict[str, str] = {}
    for shard in shards:
        try:
            own, fields = _read_shard(str(root.resolve() / shard), shard)
        except (OSError, ValueError, EOFError, RecursionError, tarfile.TarError, zlib.error) as error:
            raise UserError(f"Cannot read the shard {shard}: {error}.") from None
        entries += own.values()
        headers |= {column_key(name): name for sample in fields.values() for name in sample}
        bad |= {f"{shard}/{key}": "a label without an image" for key in fields.keys() - own.keys()}
        check_rows(len(entries), root)
    roles = {"label": "cls"} if "cls" in headers else {}
    return Table.of(f"WebDataset: {counted(len(shards), 'tar shard')}.", entries, headers, roles=roles, bad=bad)


def _read_shard(path: str, shard: str) -> tuple[dict[str, Entry], dict[str, dict[str, str]]]:
    """The entry and the fields of each sample, by its key."""
    part = next(filter(None, map(part_named, re.split(r"[\W\d_]+", shard))), "")
    images: dict[str, list[tarfile.TarInfo]] = defaultdict(list)
    fields: dict[str, dict[str, str]] = defaultdict(dict)
    with unpacked(path).open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            steps = member.name.removeprefix("./").split("/")
            if not member.isfile() or any(map(is_hidden, steps)):
                continue
            key, name = "/".join([*steps[:-1], steps[-1].partition(".")[0]]), member.name.lower()
            if name.endswith(IMAGE_SUFFIXES) and not name.endswith(VIDEO_SUFFIXES):
                images[key].append(member)
            elif name.endswith((".cls", ".json")):
                file.seek(member.offset_data)
                fields[key] |= _fields(member.name, file.read(member.size).decode("utf-8-sig"))
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise UserError("it is cut short or damaged. Copy it again")
    entries = {}
    for key, (image, *others) in images.items():
        if others:
            raise UserError(f"the sample {key} has several images: {listing(item.name for item in (image, *others))}")
        id_ = f"{shard}/{image.name.removeprefix('./')}"
        row = Row({column_key(name): value for name, value in fields[key].items()}, id_)
        entries[key] = Entry(id_, Source(path, image.name, image.offset_data, image.size), id_, (row,), part)
    return entries, fields


def _fields(name: str, text: str) -> dict[str, str]:
    if name.lower().endswith(".cls"):
        return {"cls": text.strip()}
    record = json.loads(text)
    items = record.items() if isinstance(record, dict) else ()
    return {key: str(value).strip() for key, value in items if isinstance(value, str | int | float)}
