"""Server images: Debian's packages as a base, and a thin layer that configures them."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lab.requirements import require_lab
from lab.system import call, locked

CACHE = Path("/var/cache/artisan-deployer-lab")
RECIPE = Path(__file__).parent / "image"
APP = Path(__file__).parent / "app"
SUITES = {8: "bookworm", 10: "trixie", 13: "sid"}
PACKAGES = (
    "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,openssh-server,openssh-client,sudo,cron,python3,"
    "supervisor,redis-server,mariadb-server,postgresql,sqlite3,nginx-light,apache2,openssl,ca-certificates,"
    "php-cli,php-fpm,php-redis,php-sqlite3,php-mysql,php-pgsql,php-mbstring,php-xml,php-curl,php-laravel-framework,"
    "php-predis,composer,git,rsync,acl,curl,procps,iproute2,unzip,zsh,tcsh,fish"
)


@dataclass(frozen=True)
class Image:
    laravel: int
    base: Path
    layer: Path
    light: Path | None = None

    @property
    def layers(self) -> str:
        """As overlayfs takes them."""
        return ":".join(str(layer) for layer in (self.light, self.layer, self.base) if layer)

    @property
    def exports(self) -> Path:
        """What a client needs from the image: SSH keys and composer.lock."""
        return self.layer / "opt/lab/exports"


def chosen_laravel() -> int:
    return int(os.environ.get("LAB_LARAVEL", "10"))


@cache
def image(laravel: int, light: bool = False) -> Image:
    """The image for a Laravel version, built now unless it is cached. image/light.sh says what `light` changes."""
    require_lab()
    suite = SUITES[laravel]
    base = cached(f"{suite}-base", [PACKAGES.encode()], lambda target: _build_base(suite, target))
    sources = [*sorted(path for path in RECIPE.rglob("*") if path.is_file()), APP / "composer.json"]
    recipe = [base.name.encode(), *(path.name.encode() + path.read_bytes() for path in sources)]
    layer = cached(f"{suite}-layer", recipe, lambda target: _build_layer(base, target))
    stock = Image(laravel, base, layer)
    if not light:
        return stock
    top = cached(f"{suite}-light", recipe, lambda target: _run_script("light.sh", stock.layers, target))
    return Image(laravel, base, layer, top)


def cached(name: str, recipe: list[bytes], build: Callable[[Path], None]) -> Path:
    target = CACHE / f"{name}-{hashlib.sha256(b''.join(recipe)).hexdigest()[:12]}"
    with locked(CACHE / f"{name}.lock"):
        if not target.exists():
            print(f"Building {target} (once; a base takes about two minutes)", file=sys.stderr, flush=True)
            partial = target.with_suffix(".part")
            call("rm", "-rf", "--one-file-system", partial)
            build(partial)
            partial.rename(target)
    return target


def _build_base(suite: str, target: Path) -> None:
    call(
        "mmdebstrap",
        "--variant=apt",
        '--aptopt=Acquire::Check-Valid-Until "false"',
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        f"--include={PACKAGES}",
        suite,
        target,
    )


def _build_layer(base: Path, target: Path) -> None:
    shutil.copytree(RECIPE, target / "opt/lab/recipe")
    shutil.copy(APP / "composer.json", target / "opt/lab/recipe")
    _run_script("setup.sh", str(base), target)


def _run_script(name: str, lower: str, target: Path) -> None:
    """Run a script of the recipe on these layers. What it changes lands in `target`."""
    scratch = target.with_suffix(".work")
    script = """
        mkdir -p "$2" "$3/work" "$3/root"
        mount -t overlay overlay -o "lowerdir=$1,upperdir=$2,workdir=$3/work" "$3/root"
        mount --rbind /dev "$3/root/dev"
        mount -t proc proc "$3/root/proc"
        env -i HOME=/root PATH=/usr/sbin:/usr/bin chroot "$3/root" bash "/opt/lab/recipe/$4"
    """
    try:
        call("unshare", "--mount", "--net", "--pid", "--fork", "sh", "-ec", script, "-", lower, target, scratch, name)
    finally:
        shutil.rmtree(scratch)
