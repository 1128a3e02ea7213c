"""Remove the servers that a killed run left behind."""

import argparse

from lab import images, network
from lab.requirements import require_lab
from lab.system import call


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev clean", description=__doc__)
    parser.add_argument("--images", action="store_true", help=f"also delete {images.CACHE}")
    options = parser.parse_args(argv)
    require_lab()
    network.reclaim()
    if options.images:
        if any(network.STATE.glob("adlab*")):
            parser.exit(1, "The images are in use: a lab is still running.\n")
        call("rm", "-rf", "--one-file-system", images.CACHE)
    return 0
