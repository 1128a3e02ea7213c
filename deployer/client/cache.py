"""Where this machine keeps what it can always work out again."""

import hashlib
import os
from pathlib import Path


def cache_file(kind: str, key: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "artisan-deployer", kind, hashlib.sha256(os.fsencode(key)).hexdigest()[:32])
