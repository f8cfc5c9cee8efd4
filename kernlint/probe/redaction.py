"""Takes secrets out of text that is stored or shown. The probe and kernlint both use it.

A secret is known by its form, by the name that it is given to, or as a value that this process was handed
under such a name. Programs have many a `token` and `key` that is none, so those two need a random value.
"""

from __future__ import annotations

import functools
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from typing import Any

MASK = "<redacted>"
_SURE_NAME = re.compile(
    r"(^|_)(pass(word|wd|phrase)?|secret|credentials?|apikey|authorization"
    r"|(api|access|auth|hf|hub|private|secret|session|bearer|refresh)_(key|token))$"
)
_LIKELY_NAME = re.compile(r"(^|_)(token|key|auth|pwd|pat|sig|signature|cookie)$")
_MENTION = re.compile(r"(?i)pass|secret|credential|key|token|auth|pwd|pat\b|sig|cookie")
_NOT_A_SECRET = re.compile(r"(?i)(true|false|none|null|\d{1,5}|[$<{%].*|[~.]*/[a-z_.-]+(/[\w.-]*)*)$")
_RANDOM = re.compile(
    r"(?=.*\d)(?=.*[A-Za-z])(?![a-z\d]+([_.-]([a-z]+\d{0,3}|\d{1,3}))+$)[\w+/=.~%:-]{8,}$|[A-Za-z]{24,}$"
)
_FORMS = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|api_org)_[A-Za-z0-9]{30,}"  # Hugging Face
    r"|wandb_v1_[\w-]{30,}"
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?=[\w-]*\d)[\w-]{20,}"  # OpenAI, Anthropic and others
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b"  # AWS
    r"|AIza[\w-]{35}|ya29\.[\w-]{20,}"  # Google
    r"|nvapi-[\w-]{30,}|dapi[0-9a-f]{32}|pypi-[\w-]{50,}|xox[abeprs]-[\w-]{10,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"  # a JSON web token
    r")|(?<=hooks\.slack\.com/services/)[\w/]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w+/=\s\\]+-----END [A-Z ]*PRIVATE KEY-----|[\w+/=\\]*)"
)
_IN_A_PLACE = re.compile(
    r"://[^\s:/@'\"]*:(?P<url>[^\s/'\"]+)(?=@)|\b(?:Bearer|Basic) (?P<header>(?=\S*\d)[\w+/=.~-]{12,})"
)
# Code gives a secret as a literal. A command or a URL gives it as a bare word.
_NAMED = re.compile(
    r"(?<![\w-])(?P<name>[\w-]{1,80})"
    r"(?:['\"]?\]? ?(?:==|[=:,]) ?[rbf]?(?P<quote>['\"])(?P<literal>[^'\"\n]+)(?=(?P=quote))"
    r"|(?P<sign>=|:? )(?=(?P<word>[^\s'\"&,;()\[\]]+)))"
)
_SHORTEST_ELSEWHERE = 6  # a shorter value would be found in other words


def redact(text: str, known: Iterable[str] = ()) -> str:
    """`known` are secrets besides those in this process's environment and command line."""
    for secret in sorted({*known, *of_this_process()}, key=len, reverse=True):
        if secret in text:
            edge = r"\b" * secret.isalpha()
            text = re.sub(edge + re.escape(secret) + edge, MASK, text)
    text = _FORMS.sub(MASK, text)
    for start, end in sorted(set(_spans(text)), reverse=True):
        text = text[:start] + MASK + text[end:]
    return text


def redact_all(value: Any, known: frozenset[str] = frozenset()) -> Any:
    """Every string in nested lists, tuples and dicts, as JSON would hold them."""
    known |= of_this_process()

    @functools.cache
    def string(text: str) -> str:
        return redact(text, known) if _may_hold_one(text, known) else text

    def visit(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: visit(inner) for name, inner in part.items()}
        if isinstance(part, (list, tuple)):
            return [visit(inner) for inner in part]
        return string(part) if isinstance(part, str) else part

    return visit(value)


def redact_comments(code: str) -> str:
    """Generated code quotes the program only in comments, and the rest must stay as it is."""
    return re.sub(r"(?m)#.*(?:['\"]|://).*$", lambda comment: redact_all(comment[0]), code)


def redact_command(words: Iterable[str]) -> tuple[str, ...]:
    words = list(words)
    given, known = set(_given(words)), in_command(words)
    return tuple(MASK if word in given else redact(word, known) for word in words)


def in_command(words: Iterable[str]) -> frozenset[str]:
    """The secrets that a command is given."""
    words = list(words)
    values = list(_given(words))
    values += (word[start:end] for word in words for start, end in _spans(word))
    return frozenset(value for value in values if len(value) >= _SHORTEST_ELSEWHERE)


def of_this_process() -> frozenset[str]:
    environment = vars(os.environ)["_data"]  # ten times as fast as `os.environ.items`
    return _secrets_in(tuple(environment.items()), tuple(sys.argv))


@functools.lru_cache(1)
def _secrets_in(environment: tuple[tuple[bytes, bytes], ...], command: tuple[str, ...]) -> frozenset[str]:
    settings = [(os.fsdecode(name), os.fsdecode(value)) for name, value in environment]
    named = [value for name, value in settings if name != "PWD" and _is_secret(name, value)]
    long_enough = (value for value in named if len(value) >= _SHORTEST_ELSEWHERE)
    return in_command([*command, *(value for _, value in settings)]).union(long_enough)


def _may_hold_one(text: str, known: frozenset[str]) -> bool:
    patterns = (_MENTION, _FORMS, _IN_A_PLACE)
    return any(secret in text for secret in known) or any(pattern.search(text) for pattern in patterns)


def _given(words: list[str]) -> Iterator[str]:
    """The secrets that are the word after an option."""
    for name, value in zip(words, words[1:], strict=False):
        if re.fullmatch(r"--?[\w.-]+", name) and not value.startswith("-") and _is_secret(name, value):
            yield value


def _spans(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    places = [found.span(found.lastgroup or 0) for found in _IN_A_PLACE.finditer(text)]
    for found in _NAMED.finditer(text) if _MENTION.search(text) else ():
        name, part = found["name"], "literal" if found["literal"] else "word"
        # In prose or code a bare word is most often a variable, as in `password=password`.
        is_set = part == "literal" or name.startswith("-") or (name.isupper() and found["sign"] == "=")
        if _is_secret(name, found[part]) and (is_set or _RANDOM.match(found[part])):
            places.append(found.span(part))
    for start, stop in sorted(places):
        if start >= end and not _NOT_A_SECRET.match(text[start:stop]):
            yield start, (end := stop)


def _is_secret(name: str, value: str) -> bool:
    words = re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _NOT_A_SECRET.match(value) or value.startswith("--"):
        return False
    return bool(_SURE_NAME.search(words) or (_LIKELY_NAME.search(words) and _RANDOM.match(value)))


def shown_command(words: Iterable[str]) -> str:
    return shlex.join(redact_command(words))
