"""Letting the accounts that run the site (PHP-FPM's, the workers') use what the deploy account made."""

from __future__ import annotations

import os
import pwd
import stat
import struct
from contextlib import suppress
from typing import Iterable

READ, WRITE, ENTER = 4, 2, 1
_ACCESS, _DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHER = 1, 2, 4, 8, 16, 32
_NOBODY = 0xFFFFFFFF
_ENTRY = struct.Struct("<HHI")


def can(uid: int, path: str, wanted: int) -> bool:
    info, user = os.stat(path), pwd.getpwuid(uid)
    acl, groups = _acl(path, _ACCESS), os.getgrouplist(user.pw_name, user.pw_gid)
    mask = acl.get((_MASK, _NOBODY), 7)
    by_group = [acl[_GROUP, gid] for gid in groups if (_GROUP, gid) in acl]
    by_group += [acl[_OWNING_GROUP, _NOBODY]] if info.st_gid in groups else []
    if uid == info.st_uid:
        granted = [acl[_OWNER, _NOBODY]]
    elif (_USER, uid) in acl:
        granted = [acl[_USER, uid] & mask]
    else:
        granted = [bits & mask for bits in by_group] or [acl[_OTHER, _NOBODY]]
    return uid == 0 or any(bits & wanted == wanted for bits in granted)


def grant(uid: int, path: str, wanted: int) -> bool:
    """Give an account access to one path, never recursing. In a directory, what either of us makes later is
    open to both. Returns whether the account now has it.
    """
    if can(uid, path, wanted):
        return True
    try:
        _add_to_acl(path, _ACCESS, {uid: wanted})
        if os.path.isdir(path):
            _add_to_acl(path, _DEFAULT, {uid: wanted, os.geteuid(): 7})
    except OSError:  # No ACLs on this filesystem: use the account's group, if we are in it.
        with suppress(OSError):
            os.chown(path, -1, pwd.getpwuid(uid).pw_gid)
            os.chmod(path, os.stat(path).st_mode | wanted << 3 | (stat.S_ISGID if os.path.isdir(path) else 0))
    return can(uid, path, wanted)


def match_readers(path: str, model: str, accounts: Iterable[int]) -> None:
    """Make a file of ours readable by those who can read `model`, and by no one else."""
    info, acl = os.stat(model), _acl(model, _ACCESS)
    group = acl[_OWNING_GROUP, _NOBODY] & acl.get((_MASK, _NOBODY), 7) & READ
    try:
        os.chown(path, -1, info.st_gid)
    except OSError:
        group = 0
    with suppress(OSError):
        os.removexattr(path, _ACCESS)  # One inherited from the directory could be wider.
    os.chmod(path, 0o600 | group << 3 | info.st_mode & READ)
    for uid in accounts:
        if can(uid, model, READ):
            grant(uid, path, READ)


def _acl(path: str, kind: str) -> dict[tuple[int, int], int]:
    """The path's ACL, or else its mode in that form."""
    with suppress(OSError):
        return {(tag, who): bits for tag, bits, who in _ENTRY.iter_unpack(os.getxattr(path, kind)[4:])}
    mode = os.stat(path).st_mode
    return {(_OWNER, _NOBODY): mode >> 6 & 7, (_OWNING_GROUP, _NOBODY): mode >> 3 & 7, (_OTHER, _NOBODY): mode & 7}


def _add_to_acl(path: str, kind: str, users: dict[int, int]) -> None:
    acl = _acl(path, kind)
    mask = acl.get((_MASK, _NOBODY), acl[_OWNING_GROUP, _NOBODY])
    # A wider mask must not widen what the others already have.
    acl.update({key: bits & mask for key, bits in acl.items() if key[0] in (_USER, _OWNING_GROUP, _GROUP)})
    for uid, bits in users.items():
        acl[_USER, uid] = acl.get((_USER, uid), 0) | bits
        mask |= bits
    acl[_MASK, _NOBODY] = mask
    entries = b"".join(_ENTRY.pack(tag, bits, who) for (tag, who), bits in sorted(acl.items()))
    os.setxattr(path, kind, struct.pack("<I", 2) + entries)
