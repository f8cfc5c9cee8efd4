"""The records of a TORCH_TRACE log: a line of JSON, then a payload with a tab before each line."""

from __future__ import annotations

import json

from kernlint.inputs.message import LogMessage

_CODE_RECORDS = (b'{"inductor_output_code"', b'"inductor_aot_wrapper_code"', b'"inductor_aot_kernel_code"')


def payload_message(record: bytes, number: int) -> LogMessage | None:
    """An empty message for the payload that follows this record, if that payload is generated code."""
    if not any(name in record for name in _CODE_RECORDS):
        return None
    try:
        fields = json.loads(record[record.index(b"{") :].decode(errors="ignore"))
    except (ValueError, RecursionError):
        fields = {}  # the payload is still good
    rank, checksum = fields.get("rank"), fields.get("has_payload")
    return LogMessage(
        number,
        rank=rank if isinstance(rank, int) else None,
        compile_id=compile_id(*map(fields.get, ("compiled_autograd_id", "frame_id", "frame_compile_id"))),
        announced=True,
        checksum=checksum.encode(errors="ignore") if isinstance(checksum, str) else None,
    )


def compile_id(autograd: object, frame: object, frame_compile: object) -> str | None:
    """As torch prints it in a log."""
    parts = [] if autograd is None else [f"!{autograd}"]
    if frame is not None and frame_compile is not None:
        parts += [str(frame), str(frame_compile)]
    return "/".join(parts) or None
