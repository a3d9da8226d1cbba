"""The largest data that foldwise accepts."""

from foldwise.errors import UserError

MAX_PIXELS = 80_000_000
MAX_ROWS = 1_000_000
MAX_CLASSES = 1_000
MAX_VOLUME = 2**31
"""In bytes, unpacked."""
MAX_DEPTH = 64
MAX_LINKS = 16
"""The most ways in which links may lead to one folder."""
MAX_EXPANSION = 100
SMALL_ARCHIVE = 2**25
"""What unpacks to fewer bytes than this may expand by any factor."""
TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels; scale it down or cut it into tiles"


def check_rows(count: int, what: object) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{what} holds more than the limit of {MAX_ROWS:,} rows or images. Give a part of it.")


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(TOO_LARGE)


def check_volume(size: int) -> None:
    if size > MAX_VOLUME:
        raise UserError(f"a volume of more than the limit of {MAX_VOLUME / 2**30:g} GB; crop it or scale it down")


def check_expansion(packed: int, unpacked: int, what: object) -> None:
    if unpacked > max(SMALL_ARCHIVE, MAX_EXPANSION * packed):
        raise UserError(
            f"{what} unpacks to more than the limit of {MAX_EXPANSION} times its size. If that is right, store it "
            "without compression"
        )
