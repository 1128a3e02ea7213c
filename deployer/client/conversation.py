"""An artisan command at this terminal, so that it can ask its questions."""

import os
import select
import sys
import termios
import threading
import tty
from contextlib import ExitStack, suppress
from dataclasses import replace

from deployer.client import download
from deployer.client.hosts import Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.execute import Exit, RunArtisan, Screen
from deployer.protocol.link import CutOff, Link


def is_possible() -> bool:
    """Not with a stream redirected, nor in the background of a shell."""
    with suppress(OSError):
        return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)) and (
            os.tcgetpgrp(0) == os.getpgrp()
        )
    return False


def hold(project: Project, request: RunArtisan) -> Exit:
    with Hosts(project, Progress()) as hosts, ExitStack() as stack:
        [host], screen, ended = hosts.each, _screen(), threading.Event()
        typing = threading.Thread(target=_type, args=(host.session.link, screen, ended), daemon=True)
        call = host.start(replace(request, screen=screen))
        for piece in download.pieces(host, call):
            if not typing.ident:  # Until now the login may have needed the terminal, for a passphrase.
                stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
                tty.setraw(0, termios.TCSANOW)
                typing.start()
                stack.callback(typing.join, 1)
                stack.callback(ended.set)
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
        return call.result()


def _screen() -> Screen:
    columns, rows = os.get_terminal_size(0)
    return Screen(columns or 80, rows or 24, os.environ.get("TERM", "dumb"))


def _type(link: Link, screen: Screen, ended: threading.Event) -> None:
    with suppress(CutOff, OSError):
        while not ended.is_set():
            if screen != _screen():
                link.send(screen := _screen())
            if select.select([0], [], [], 0.05)[0]:
                if not (keys := os.read(0, 4096)):
                    return
                link.send(None, keys)
