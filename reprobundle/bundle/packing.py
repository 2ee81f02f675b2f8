"""Fill a zip up to a size, a block at a time."""

import copy
import hashlib
import io
import zipfile
import zlib
from pathlib import Path
from typing import IO

from reprobundle.bundle import limits
from reprobundle.bundle.archive import BLOCK
from reprobundle.bundle.model.manifest import Member

Content = bytes | Path
_SAMPLE = 1 << 16
_WORTH_COMPRESSING = 0.9
_DIRECTORY_ENTRY = 46 + 28  # with its 64-bit sizes, and without its name


class Packer:
    """zipfile can neither take a member back nor copy one as it is, so this keeps zipfile's list for it."""

    def __init__(self, archive: zipfile.ZipFile, file: IO[bytes]) -> None:
        self.members: dict[str, Member] = {}
        self._archive = archive
        self._file = file
        self._directory = 0
        self._unpacked = 0

    def add(self, name: str, content: Content, compress: bool = True) -> None:
        with _opened(content) as source:
            self._keep(name, self._write(name, source, compress, None))

    def add_within(self, limit: int, name: str, content: Content) -> bool:
        """Add it only if the finished zip stays under `limit` bytes, and within what a reader accepts."""
        start, end = self._file.tell(), self._last_offset(limit, name)
        with _opened(content) as source:
            size, ratio = _size_and_ratio(source)
            compress = ratio < _WORTH_COMPRESSING
            hopeful = size * ratio / 2 if compress else size
            if start + hopeful > end or not self._accepts(size, end):
                return False
            member = self._write(name, source, compress, end)
        if self._file.tell() > end or not self._accepts(size, self._file.tell()):
            del self._archive.NameToInfo[self._archive.filelist.pop().filename]
            self._file.truncate(start)
            self._archive.start_dir = self._file.seek(start)
            return False
        self._keep(name, member)
        return True

    def copy_within(self, limit: int, name: str, member: Member, other: zipfile.ZipFile) -> bool:
        """As `add_within`, from a zip that a Packer wrote, without compressing it again."""
        entry = copy.copy(other.getinfo(name))
        assert other.fp is not None
        other.fp.seek(entry.header_offset + 26)  # to the lengths of its name and its extra field
        length = 30 + sum(int.from_bytes(other.fp.read(2), "little") for _ in range(2)) + entry.compress_size
        end = self._file.tell() + length
        if end > self._last_offset(limit, name) or not self._accepts(member.size, end):
            return False
        other.fp.seek(entry.header_offset)
        entry.header_offset, entry.extra = self._file.tell(), b""
        for copied in range(0, length, BLOCK):
            self._file.write(other.fp.read(min(BLOCK, length - copied)))
        self._archive.filelist.append(entry)
        self._archive.NameToInfo[name] = entry
        self._archive.start_dir = end
        self._keep(name, member)
        return True

    def _last_offset(self, limit: int, name: str) -> int:
        return limit - self._directory - _DIRECTORY_ENTRY - len(name.encode())

    def _accepts(self, size: int, packed: int) -> bool:
        # Most of the directory's limit is left for what a desktop adds.
        has_place = len(self.members) < limits.MEMBERS and self._directory < limits.DIRECTORY_BYTES // 3
        return has_place and self._unpacked + size <= limits.unpacked_bytes(packed)

    def _keep(self, name: str, member: Member) -> None:
        self.members[name] = member
        self._directory += _DIRECTORY_ENTRY + len(name.encode())
        self._unpacked += member.size

    def _write(self, name: str, source: IO[bytes], compress: bool, end: int | None) -> Member:
        """Gives up once the file has passed `end`."""
        entry = zipfile.ZipInfo(name)  # its fixed date keeps the reporter's clock out of the file
        entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        entry.external_attr = 0o100644 << 16
        entry.file_size = source.seek(0, io.SEEK_END)
        source.seek(0)
        digest = hashlib.sha256()
        with self._archive.open(entry, "w") as target:
            while (end is None or self._file.tell() <= end) and (block := source.read(BLOCK)):
                digest.update(block)
                target.write(block)
        return Member(entry.file_size, digest.hexdigest())


def _opened(content: Content) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _size_and_ratio(source: IO[bytes]) -> tuple[int, float]:
    """How well a large file compresses, from samples along it. A small one is simply tried."""
    size = source.seek(0, io.SEEK_END)
    if size < 2 * BLOCK:
        return size, 0.0
    packed = []
    for start in range(0, size - _SAMPLE, size // 8):
        source.seek(start)
        packed.append(len(zlib.compress(source.read(_SAMPLE), 1)))
    return size, sum(packed) / (len(packed) * _SAMPLE)
