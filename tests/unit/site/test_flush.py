import errno
import os

import pytest

from deployer.agent import flush


@pytest.mark.parametrize(("number", "is_noted"), [(errno.EIO, True), (errno.ENOSPC, True), (errno.EINVAL, False)])
def test_a_directory_that_cannot_be_flushed_is_noted(tmp_path, monkeypatch, number, is_noted):
    """A stand-in for fsync plays the disk."""

    def fsync(_):
        raise OSError(number, os.strerror(number))

    notes = []
    flush.names_in(str(tmp_path), notes.append)
    assert notes == []
    monkeypatch.setattr(os, "fsync", fsync)
    flush.names_in(str(tmp_path), notes.append)
    assert [f"{tmp_path} ({os.strerror(number)})" in note for note in notes] == [True] * is_noted
