"""Captures in zip files."""

import lzma
import shutil
import weakref
import zipfile
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ...errors import MVEditError, parsing
from ...host import Host
from ...runtime import limits
from ...runtime.files import staged, stamp
from ...runtime.scratch import TemporaryFolder
from ..folder import Folder, is_litter

_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_in_use: weakref.WeakValueDictionary[object, TemporaryFolder] = weakref.WeakValueDictionary()


def unpack(path: Path, host: Host) -> Folder:
    """Into a temporary folder, which lasts as long as the views that come from it."""
    with parsing(path):
        if (scratch := _in_use.get(key := stamp(path))) is None:
            scratch = TemporaryFolder(host.temporary_folder)
            try:
                with zipfile.ZipFile(path) as archive:
                    _extract(archive, path, scratch.folder / path.name, host)
            except (zipfile.BadZipFile, lzma.LZMAError) as error:
                raise ValueError(error) from error
            except NotImplementedError as error:
                raise MVEditError(f"{path}: {error}. {limits.UNZIPPED.fix}") from error
            _in_use[key] = scratch
    return Folder(scratch.folder / path.name, scratch)


def _extract(archive: zipfile.ZipFile, path: Path, folder: Path, host: Host) -> None:
    """zipfile reads no more of a member than its header says, so the headers can be believed."""
    limits.FILES.check(len(archive.infolist()), path)
    members = [(member, _place(member, path)) for member in archive.infolist()]
    members = [(m, parts) for m, parts in members if parts and not any(map(is_litter, parts))]
    limits.UNZIPPED.check(size := sum(member.file_size for member, _ in members), path)
    if size > shutil.disk_usage(host.temporary_folder).free:
        raise MVEditError(f"There is no room in {host.temporary_folder} to unpack {path}.")
    with staged(folder) as draft:
        draft.mkdir()
        for member, parts in host.progress.track("Unpacking", members):
            if (target := draft.joinpath(*parts)).exists():
                raise MVEditError(f"{path} holds {member.filename} twice.")
            target.parent.mkdir(parents=True, exist_ok=True)
            with parsing(path), archive.open(member) as source, target.open("wb") as file:
                while block := source.read(2**22):
                    file.write(block)
                    host.progress.poll()


def _place(member: zipfile.ZipInfo, path: Path) -> tuple[str, ...]:
    """The parts of a file's path; none for a folder. A link becomes a plain file."""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so
            name = name.encode("cp437").decode()
    parts = PureWindowsPath(name).parts
    if ".." in parts or any(PureWindowsPath(part).anchor for part in parts):
        raise MVEditError(f"{path} holds {name}, which leads outside it.")
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise MVEditError(f"{path} needs a password. {limits.UNZIPPED.fix}")
    return () if name.endswith(("/", "\\")) else parts
