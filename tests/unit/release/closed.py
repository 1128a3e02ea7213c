"""Real permission errors, also for root."""

import ctypes
import os
import struct
from contextlib import contextmanager

_VERSION_3, _OVERRIDE_PERMISSIONS = 0x20080522, 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH


@contextmanager
def closed(path):
    """Take all access to a path away from this thread, for the length of the block."""
    libc, mode = ctypes.CDLL(None), os.stat(path).st_mode
    header, held = ctypes.create_string_buffer(struct.pack("Ii", _VERSION_3, 0)), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, held) == 0
    assert libc.capset(header, (ctypes.c_uint32 * 6)(held[0] & ~_OVERRIDE_PERMISSIONS, *held[1:])) == 0
    os.chmod(path, 0)
    try:
        yield
    finally:
        libc.capset(header, held)
        os.chmod(path, mode)
