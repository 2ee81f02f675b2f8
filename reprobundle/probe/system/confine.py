"""Have Linux keep a command, and all that it starts, from changing files outside some folders.

Usage: confine.py METHOD SCRATCH_FOLDER [OTHER_WRITABLE_FOLDER]... --large [FILE]... -- [COMMAND]...
With no command, the exit status tells whether the method works here. The command never runs unconfined.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import struct
import sys
from typing import Sequence

assert sys.platform != "win32"

# Drivers are reached through these, and CUDA names its threads in /proc. Of files, they hold only shared memory.
_MACHINE = ("/dev", "/proc", "/sys")
_SHARED_MEMORY = ("/dev/shm", "/dev/mqueue", "/dev/hugepages")
# These stay read-only. An overlay would cut off the sockets in /run.
_SYSTEM = (*_MACHINE, "/bin", "/boot", "/etc", "/lib", "/lib64", "/run", "/sbin", "/snap", "/usr", "/var/lib")
_LOCAL_FILE_SYSTEMS = ("btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")

# These calls have one number on every architecture that torch is built for.
_MOUNT_SETATTR, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 442, 444, 445, 446
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_PR_SET_NO_NEW_PRIVS, _CAPABILITIES_VERSION = 38, 0x20080522
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14

_libc = ctypes.CDLL(None, use_errno=True)


def main(method: str, *arguments: str) -> None:
    first, second = arguments.index("--large"), arguments.index("--")
    writable, large, command = arguments[:first], arguments[first + 1 : second], arguments[second + 1 :]
    try:
        if method == "namespace":
            _unshare()
            _cover(writable, large)
        else:
            _enter_landlock(writable)
    except OSError as error:
        sys.exit(f"reprobundle could not protect your files with {method}: {error.strerror}")
    if command:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which a command would inherit
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execv(command[0], command)
        except OSError as error:
            sys.exit(error.strerror)


class Provisional:
    """Confines this process, in such a way that each fork of it can be confined as `main` would have done it.

    The forks' folders must lie within the `writable` ones. The `libraries` are folders of code that is to be loaded.
    """

    def __init__(self, method: str, writable: Sequence[str], libraries: Sequence[str]) -> None:
        self._outside: int | None = None
        if method == "landlock":
            _enter_landlock(writable)
            return
        _unshare()
        self._outside, self._root = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.stat("/")
        _call("unshare", _CLONE_NEWNS)
        _cover(writable, (), libraries)

    def narrow(self, writable: Sequence[str], large: Sequence[str]) -> None:
        """In a fork. It then has to close the descriptors that it does not know, as starting a program would."""
        if self._outside is None:
            _enter_landlock(writable)
            return
        with open("/proc/self/maps", "rb") as maps:
            loaded = {os.fsdecode(line.split(None, 5)[-1][:-1]) for line in maps if b" r-xp " in line}
        _call("setns", self._outside, _CLONE_NEWNS)
        if not os.path.samestat(self._root, os.stat("/")):
            raise OSError(0, "the root folder has changed")
        _call("unshare", _CLONE_NEWNS)
        _cover(writable, large, sorted(loaded))
        if os.geteuid():  # a user namespace gives its maker every capability
            _call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))


def _call(function: str, *arguments: int | str | bytes | None) -> int:
    encoded = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    result: int = getattr(_libc, function)(*(ctypes.c_long(e) if isinstance(e, int) else e for e in encoded))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _enter_landlock(writable: Sequence[str]) -> None:
    version = _call("syscall", _CREATE_RULESET, None, 0, 1)
    if version < 2:  # it refuses every move from one folder to another, and Triton's cache needs those
        raise OSError(0, "this kernel has only its first version")
    change = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = change | _REMOVE_AND_MAKE | _REFER
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)
    allowed = {**dict.fromkeys(_MACHINE, change), **dict.fromkeys((*_SHARED_MEMORY, *writable), everything)}
    for folder in filter(os.path.isdir, allowed):
        _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed[folder], os.open(folder, os.O_PATH)), 0)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _cover(writable: Sequence[str], large: Sequence[str], code: Sequence[str] = ()) -> None:
    """Every mount becomes read-only. Where an overlay can go on top, writes succeed and land in the scratch folder.

    No overlay covers the `code`. It would give a library another device number, and that might then be loaded twice.
    """
    _call("mount", None, "/", None, _MS_REC | _MS_PRIVATE, None)
    mounts, cwd = _mounts(), os.getcwd()
    # An overlay may come to hide these, and a descriptor still leads to the real folder.
    real = [f"/proc/self/fd/{os.open(folder, os.O_PATH)}" for folder in writable]
    real_code = {os.path.realpath(path): os.open(path, os.O_PATH) for path in filter(os.path.exists, code)}
    overlaid: list[str] = []
    for number, folder in enumerate(_fit_for_overlays(mounts)):
        if not _is_within(folder, *overlaid):
            with contextlib.suppress(OSError):  # it stays read-only
                _overlay(folder, f"{real[0]}/.overlays/{number}")
                overlaid.append(folder)
    for path, descriptor in real_code.items():
        if _is_within(path, *overlaid):
            _call("mount", f"/proc/self/fd/{descriptor}", path, None, _MS_BIND, None)
    for source, folder in zip(real, writable):
        _call("mount", source, folder, None, _MS_BIND, None)
    # An overlay copies a whole file once it is opened for writing, but not one that is a read-only mount of its own.
    for file in dict.fromkeys(large):
        _call("mount", file, file, None, _MS_BIND, None)
    _set_read_only("/", True)
    for folder in writable:
        _set_read_only(folder, False)
    devices = [point for point, (_, was_writable) in mounts.items() if was_writable and _is_within(point, *_MACHINE)]
    for point in (*overlaid, *devices):
        # Another mount hides it, it is closed to this user, or it has just gone, as a container's mounts do.
        with contextlib.suppress(OSError):
            _set_read_only(point, False)
    os.chdir(cwd)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    if user == 0:  # in a user namespace, root could no longer read other users' files
        _call("unshare", _CLONE_NEWNS)
        return
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _mounts() -> dict[str, tuple[str, bool]]:
    """For each mount point, the file system's type and whether it is writable."""
    found = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for fields in map(bytes.split, table):
            point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
            found[os.fsdecode(point)] = fields[fields.index(b"-") + 1].decode(), fields[5].startswith(b"rw")
    return found


def _fit_for_overlays(mounts: dict[str, tuple[str, bool]]) -> list[str]:
    """Outermost first. An overlay would hide the mounts below its folder."""
    likely = {*(f"/{name}" for name in os.listdir("/")), *mounts, "/var/tmp", os.path.realpath(os.path.expanduser("~"))}
    fit = []
    for folder in sorted(likely):
        holder = max((point for point in mounts if _is_within(folder, point)), key=len, default="")
        kind, is_writable = mounts.get(holder, ("", False))
        covers = any(point != folder and _is_within(point, folder) for point in mounts)
        if is_writable and kind in _LOCAL_FILE_SYSTEMS and not covers and not _is_within(folder, *_SYSTEM):
            fit.append(folder)
    return [folder for folder in fit if os.path.isdir(folder) and not os.path.islink(folder)]


def _overlay(folder: str, layer: str) -> None:
    os.makedirs(f"{layer}/upper")
    os.mkdir(f"{layer}/work")
    os.chmod(f"{layer}/upper", os.stat(folder).st_mode)
    lower = f"/proc/self/fd/{os.open(folder, os.O_PATH)}"  # its own name may hold a comma
    # Without `volatile`, the end of each run would wait until the whole disk is in sync.
    options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,volatile"
    _call("mount", "overlay", folder, "overlay", 0, options + (",userxattr" if os.geteuid() else ""))
    for parent, names, _ in os.walk(f"{layer}/work"):  # the kernel leaves these closed, and they go with the rest
        for name in names:
            os.chmod(f"{parent}/{name}", 0o700)


def _set_read_only(point: str, value: bool) -> None:
    """It is set on the mounts below too, and cleared on this one alone."""
    attributes = struct.pack("4Q", value, not value, 0, 0)
    _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, point, _AT_RECURSIVE if value else 0, attributes, len(attributes))


def _is_within(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


if __name__ == "__main__":
    main(*sys.argv[1:])
