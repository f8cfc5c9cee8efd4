"""The members of zip and tar archives, as streams. Nothing is written to disk."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator

from kernlint.errors import KernlintError
from kernlint.inputs.folders import natural_order
from kernlint.inputs.limits import UnpackLimit
from kernlint.inputs.streams import Chunks, DamagedError, as_file, unpacked, whole


def zip_members(name: str, source: str | Chunks, limit: UnpackLimit) -> Iterator[tuple[str, Chunks]]:
    """`source` is the archive's path where it is a plain file, which saves holding it in memory."""
    import zipfile

    file = source if isinstance(source, str) else io.BytesIO(whole(name, "a zip in a stream", source))
    try:
        archive = zipfile.ZipFile(file)
    except Exception as error:  # zipfile raises many types on a damaged directory
        raise DamagedError(name, "zip", error) from error

    def chunks(member: zipfile.ZipInfo) -> Chunks:
        label = f"{name}!{member.filename}"
        try:
            stream = archive.open(member)
        except Exception as error:
            raise DamagedError(label, "zip", error) from error
        with stream:
            yield from unpacked(label, "zip", stream.read, limit)

    with archive:
        members = sorted(archive.infolist(), key=lambda member: natural_order(member.filename))
        if any(member.flag_bits & 1 for member in members):
            raise KernlintError(f"cannot read {name}: it is encrypted. Unpack it and give the folder")
        if isinstance(source, str):
            limit.stored = os.path.getsize(source)
        limit.expect(sum(member.file_size for member in members))
        for member in members:
            limit.add_member()
            if not member.filename.endswith("/"):
                yield member.filename, chunks(member)


def tar_members(name: str, chunks: Chunks, limit: UnpackLimit) -> Iterator[tuple[str, Chunks]]:
    import tarfile

    try:
        with tarfile.open(fileobj=as_file(chunks), mode="r|", bufsize=1 << 16, errors="replace") as archive:
            for member in archive:
                limit.add_member()
                if member.isfile() and (stream := archive.extractfile(member)):
                    label = member.name.removeprefix("./")
                    yield label, unpacked(f"{name}!{label}", "tar", stream.read, limit)
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise DamagedError(name, "tar", error) from error
