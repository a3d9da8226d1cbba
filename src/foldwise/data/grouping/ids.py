"""When a column names patients, when two ids are one patient, and when an id is none."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

import numpy as np

from foldwise.arrays import Ints, Texts
from foldwise.data.sets import by_value, components, union
from foldwise.data.table import objects
from foldwise.text import column_key, fold, is_gap, words

_WHO = "(patient|subject|participant|lesion)"
_ID = "(?:id|uid|no|nr|num|number|code|key|identifier|name|#)"
_PLAIN_NAME = re.compile(rf".*{_WHO}{_ID}\.?|(?:id)?{_WHO}|mrn|pid|patid|subjid|caseid")
EXAM_WORDS = "slide|wsi|specimen|biopsy|series|study|exam|examination|accession|case|video|clip"
"""Each names something that comes from one patient."""
_EXAM_NAME = re.compile(
    rf"(?:.*(?:{EXAM_WORDS})(?:instance)?{_ID}\.?|(?:id)?(?:{EXAM_WORDS})(?:file(?:name)?|path|barcode)?)"
)
_SOURCE_WORD = re.compile(
    r"sites?|hospital|cent(er|re)|clinic|institution|scanner|device|camera|machine|vendor|batch|source|cohort"
)
_NUMBERED = re.compile(r"(?:([^\W\d_]+) )?(\d+)")


def kind_of(column: str) -> str:
    """`patient` or `lesion` if the column's name plainly says so, and otherwise nothing."""
    match = _PLAIN_NAME.fullmatch(column_key(column))
    return "" if not match else "lesion" if "lesion" in match.groups() else "patient"


def is_exam_name(column: str) -> bool:
    """Whether the column's name says that it identifies a slide, a series, a study or the like."""
    return _EXAM_NAME.fullmatch(column_key(column)) is not None


def is_source_name(text: str) -> bool:
    """Whether a word of the text names a site, a device or a batch."""
    return any(map(_SOURCE_WORD.fullmatch, words(text)))


@lru_cache(maxsize=2**16)
def canonical(id_: str) -> str:
    """An id without what spreadsheets and people vary: case, separators, leading zeros, `.0` and thousands marks."""
    text = re.sub(r"^(\D*\d+)[.,]0+$", r"\1", fold(unicodedata.normalize("NFKC", id_)))
    if re.fullmatch(r"[1-9]\d{0,2}([,' ]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    pieces = re.findall(r"\d+|[^\d\s_\-.:/#']+", text)
    return " ".join(piece.lstrip("0") or "0" if piece.isdecimal() else piece for piece in pieces) or text


def spelled_alike(ids: Texts) -> Ints:
    """The sets of ids that are one patient. A bare number is the patient who has it after a prefix: 7 is P-007."""
    forms = objects(canonical(id_) if id_ else "" for id_ in ids)
    bare = {form: row for row, form in enumerate(forms) if form.isdecimal()}
    numbered = ((row, _NUMBERED.fullmatch(form)) for row, form in enumerate(forms) if bare)
    pairs = [(row, bare[match[2]]) for row, match in numbered if match and match[2] in bare]
    return union(by_value(forms), components(len(ids), np.array(pairs, np.int64).reshape(-1, 2)))


def known_as(kind: str, id_: str) -> set[str]:
    """The keys under which other data can find this patient. `answers_to` gives those to look for."""
    match = _NUMBERED.fullmatch(form := canonical(id_))
    return {f"{kind}:{form}", *([f"{kind}:~{match[2]}"] if match and match[1] else [])}


def answers_to(kind: str, id_: str) -> set[str]:
    match = _NUMBERED.fullmatch(form := canonical(id_))
    other = [f"{kind}:{'' if match[1] else '~'}{match[2]}"] if match else []
    return {f"{kind}:{form}", f"{kind}:{fold(id_)}", *other}


def without_gaps(ids: Texts) -> Texts:
    """Blank what stands for no patient: a gap, a word that recurs among numbered ids, or a code such as -1 or 999."""
    counts = Counter(ids)
    gaps = {id_ for id_ in counts if is_gap(id_)}
    real = [id_ for id_ in counts if id_ not in gaps]
    wordy = [id_ for id_ in real if not any(map(str.isdecimal, id_))]
    if len(real) >= 10:
        if len(wordy) <= len(real) / 10:
            # One hash in some thousands has no digit, and that is no word.
            gaps.update(id_ for id_ in wordy if counts[id_] > 1 and not re.fullmatch("[a-fA-F]{4,}", id_))
        codes = [id_ for id_ in real if re.fullmatch(r"(0+|-1|-9+|99+)([.,]0+)?", id_)]
        usual = max((counts[id_] for id_ in real if id_ not in codes and id_ not in gaps), default=0)
        gaps.update(id_ for id_ in codes if counts[id_] > 2 * usual + 1)
    return objects("" if id_ in gaps else id_ for id_ in ids) if gaps - {""} else ids
