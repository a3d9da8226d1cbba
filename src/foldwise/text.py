"""When two pieces of a user's text mean the same, and when one means nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

_SPREADSHEET_ERROR = re.compile(r"#(N/?[ADVB]|[^\W\d_]+(/0)?[!?]|[¡¿][^\W\d_]+(/0)?[!?])")
_MARKS = re.compile(r"[\s?.,;:_/\\*#()\[\]<>\-\u2010-\u2015\u2212\u2026]")
_GAPS = {"na", "nan", "nat", "null", "nil", "nd", "nk", "ka", "tbd", "unk", "unknown", "missing", "undefined"}
_GAPS |= {
    "notavailable",
    "notapplicable",
    "notknown",
    "notrecorded",
    "notreported",
    "nodata",
    "unlabelled",
    "unlabeled",
}
_GAPS |= {"unbekannt", "inconnu", "inconnue", "desconocido", "desconhecido", "sconosciuto", "onbekend"}


def fold(text: str) -> str:
    """The text without differences of letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Patient ID`, `patient_id` and `PatientID` are one column."""
    return re.sub(r"[ _-]", "", fold(name))


@lru_cache(maxsize=4096)
def value_key(text: str) -> str:
    """`Benign` and `benign` are one class, site or subgroup, and so are `1` and `1.0`."""
    return _whole(fold(unicodedata.normalize("NFKC", text)))


def _whole(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


def spellings(values: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each distinct value, by its `value_key`."""
    rarest_first = sorted(Counter(values).items(), key=lambda item: (item[1], item[0]))
    return {value_key(text): _whole(text) for text, _ in rarest_first}


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """The runs of letters, in lower case and without accents. `CT_NonCOVID` is ct, non and covid."""
    plain = "".join(sign for sign in unicodedata.normalize("NFKD", text) if not "\u0300" <= sign <= "\u036f")
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", plain))
    return tuple(re.findall(r"[^\W\d_]+", parted.casefold()))


def number(text: str) -> float | None:
    """The number that the text is, with a decimal point or comma."""
    return float(text.replace(",", ".")) if re.fullmatch(r"[-+]?[0-9]{1,18}([.,][0-9]+)?", text) else None


def natural(text: str) -> tuple[float, str]:
    """Sorts numbers by their value, also within text."""
    value = number(text)
    return float("inf") if value is None else value, re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def is_empty(text: str) -> bool:
    """Nothing, or what a spreadsheet shows where a formula failed, such as #N/A."""
    return not text or _SPREADSHEET_ERROR.fullmatch(text) is not None


def is_gap(text: str) -> bool:
    """Whether this is how people write that a value is not known: `n/a`, `?`, `--`, `unknown`."""
    bare = _MARKS.sub("", text).casefold()
    return is_empty(text) or bare in _GAPS or not (bare or "<" in text or ">" in text)
