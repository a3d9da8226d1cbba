"""Which of two classes is the finding, as far as their names say."""

import re
from collections.abc import Collection

from foldwise.text import value_key, words

_ILL = re.compile(
    r"yes|y|oui|ja|si|sim|true|pos|positi[vf]\w*|mali[gn]n?\w*|b(o|oe)sartig\w*|abnormal\w*|anormal\w*|anomal\w*|present|cancer\w*"
    r"|tumou?r\w*|disease\w*|sick|ill|krank\w*|malade|enferm[oa]s?|cases?|melanom\w*|pneumoni\w*|infect\w*|parasiti[sz]ed"
    r"|patholog\w*|defect\w*|fractured?|affected|\w*carcinom\w*|covid"
)
_WELL = re.compile(
    r"n|false|neg|negati[vf]\w*|benign\w*|benin\w*|gutartig\w*|normal\w{0,2}|absent|healthy|gesund\w*|sain\w?|san[oa]s?"
    r"|controls?|none|other|good|ok"
)
_DENIALS = {
    "no",
    "non",
    "not",
    "without",
    "free",
    "nicht",
    "nein",
    "kein",
    "keine",
    "ohne",
    "sans",
    "pas",
    "sin",
    "sem",
}
_DENIALS |= {"senza", "geen", "niet", "nao"}


def positive_of(first: str, second: str) -> str | None:
    """The positive one of two classes, or None where their names do not settle it."""
    keys = [value_key(name).replace("\N{MINUS SIGN}", "-") for name in (first, second)]
    if set(keys) in ({"0", "1"}, {"-1", "1"}, {"-1", "+1"}):
        return second if keys[0] in ("0", "-1") else first
    leanings = [_leaning(first, second), _leaning(second, first)]
    return None if leanings[0] == leanings[1] else first if leanings[0] > leanings[1] else second


def sound_like_classes(names: Collection[str]) -> bool:
    if len(names) == 2 and positive_of(*names):
        return True
    return len(names) <= 20 and any(_plain_leaning(words(name)) for name in names if len(name) > 1)


def _leaning(name: str, other: str) -> int:
    """1 if the name says ill, -1 if it says well, and otherwise 0. What both names share says nothing by itself."""
    if sign := re.search(r"[-+\N{MINUS SIGN}]\)?$|^[-+](?=ve$)", name.strip()):
        return 1 if sign[0][0] == "+" else -1
    own, theirs = words(name), words(other)
    denied = [word for word in own if word not in _DENIALS]
    if len(denied) < len(own) and not _DENIALS & set(theirs):
        return 1 if _plain_leaning(denied) < 0 else -1  # `not normal` is ill.
    for word in set(own) - set(theirs):
        for prefix in ("non", "not", "no", "un", "nicht", "in", "a"):
            rest = word.removeprefix(prefix)
            known = len(prefix) > 1 and len(rest) > 3 and prefix != "in" and _plain_leaning([rest])
            # `invalid` and `atypical` may be the finding, so those prefixes deny only what is known to be ill or well.
            if rest != word and (known or (rest in theirs and (prefix[0] == "n" or _plain_leaning([rest])))):
                return 1 if _plain_leaning([rest]) < 0 else -1
    return _plain_leaning([word for word in own if word not in theirs and (len(word) > 1 or len(name) == 1)])


def _plain_leaning(some: Collection[str]) -> int:
    return -1 if any(map(_WELL.fullmatch, some)) else int(any(map(_ILL.fullmatch, some)))
