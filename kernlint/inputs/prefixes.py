"""What stands in front of a logged line: torch's own prefix, and before it those of launchers."""

from __future__ import annotations

import re
from typing import NamedTuple

# torch 2.3 and later: `V1225 05:27:37.999000 2475 file.py:2552] `. Before: `[2023-10-05 12:00:00,000] `.
TORCH_PREFIX = re.compile(
    rb"(?:\[rank(?P<rank>\d{1,9})\]: ?)?"
    rb"(?:[VDIWEC]\d{4} \d\d:\d\d:\d\d\.\d+ +(?P<pid>\d+) |\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}\] )"
)
_TIME = re.compile(
    rb"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[VDIWEC]\d{4} )?\d\d:\d\d:\d\d(?:[.,]\d+)?"
    rb"|\d{10}(?:\.\d+)?|\[ *\d+\.\d+\]"
)
_LAUNCHER = re.compile(
    rb"\[[A-Za-z_]+(?P<torchrun>\d{1,9})\]:"
    rb"|(?:^|(?<=[ \]]))(?P<slurm>\d{1,9}): "
    rb"|\[\d+,(?P<mpi>\d{1,9})\]<std(?:out|err)>:"
    rb"|\([^()]{0,100}pid=\d+[^()]{0,100}\)"  # Ray, vLLM
    rb"|^[A-Za-z][\w.-]* +\| "  # docker compose
    rb"|\[pod/[^\]]+\]"
)
_PROGRESS_BAR = re.compile(rb"\r.*?(?:it/s|s/it)[^\]]*\]|\r.*")
_RANK = re.compile(rb"(?i)\brank[ =_:]?(\d{1,9})")
_COMPILE_ID = re.compile(rb"\[(!\d+|(?:!\d+/)?\d+/\d+)(?:_\d+)?\] ")
_LONGEST_PREFIX = 600


class Sender(NamedTuple):
    """Who wrote a line."""

    launcher: bytes  # the labels of launchers that we know
    process: tuple[bytes | None, bytes | None]  # rank and pid, as torch gave them
    front: bytes  # all that precedes torch's prefix, without times: it tells apart unknown launchers
    rank: int | None
    compile_id: str | None


def sender_of(prefix: bytes) -> Sender:
    if len(prefix) > _LONGEST_PREFIX:
        prefix = prefix[: _LONGEST_PREFIX // 3] + b"\r" + prefix[-_LONGEST_PREFIX:]
    torch = last_torch_prefix(prefix)
    front = _TIME.sub(b"", _PROGRESS_BAR.sub(b"", prefix[: torch.start()] if torch else prefix))
    labels = list(_LAUNCHER.finditer(front))
    ranks = [
        torch and torch["rank"],
        *_RANK.findall(front),
        *(label["torchrun"] or label["slurm"] or label["mpi"] for label in reversed(labels)),
    ]
    # People trim the time and pid from a log. Anything earlier, such as `[3/10]`, is not torch's.
    compile_ids = _COMPILE_ID.findall(prefix[torch.end() :] if torch else prefix.partition(b".py:")[2])
    return Sender(
        launcher=b"".join(label[0] for label in labels),
        process=(torch["rank"], torch["pid"]) if torch else (None, None),
        front=front,
        rank=next((int(rank) for rank in ranks if rank), None),
        compile_id=compile_ids[-1].decode() if compile_ids else None,
    )


def last_torch_prefix(text: bytes) -> re.Match[bytes] | None:
    matches = list(TORCH_PREFIX.finditer(text))
    return matches[-1] if matches else None


def without_leading_time(prefix: bytes) -> bytes:
    """CI stamps each line anew. Without that stamp, the lines of one message share a prefix."""
    time = _TIME.match(prefix, 1 if prefix.startswith(b"[") else 0)
    return prefix[time.end() :] if time else prefix


def pattern_for(front: bytes) -> re.Pattern[bytes]:
    """Matches `front` with any time in it, and on a blank line without its trailing space."""
    kept = front.rstrip()
    pieces, position = [], 0
    for time in _TIME.finditer(kept):
        pieces += [re.escape(kept[position : time.start()]), b"(?:%b)" % _TIME.pattern]
        position = time.end()
    pieces += [re.escape(kept[position:]), rb"(?:%b|\s*$)" % re.escape(front[len(kept) :])]
    return re.compile(b"".join(pieces))
