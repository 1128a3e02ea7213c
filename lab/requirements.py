"""Whether this machine can run the lab."""

import os
import shutil
import subprocess
import sys

from lab.system import LabError

PROGRAMS = ("mmdebstrap", "systemd-nspawn", "ip", "nft", "nsenter", "git", "ssh")


def require_lab() -> None:
    if reason := _reason():
        raise LabError(f"The lab cannot run here: {reason}. `./dev test --unit` runs the tests that do not need it.")


def _reason() -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid():
        return "it needs root, which ./dev gets through sudo"
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"it needs {', '.join(missing)}, which ./dev installs on Debian and Ubuntu"
    if subprocess.run(["unshare", "--mount", "--net", "--pid", "--fork", "true"], capture_output=True).returncode:
        return "it may not create namespaces (inside a container, that takes --privileged)"
    if subprocess.run(["findmnt", "-t", "cgroup2", "-O", "rw"], capture_output=True).returncode:
        return "it needs a writable cgroup v2 tree"
    return None
