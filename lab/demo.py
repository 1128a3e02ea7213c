"""Boot a server, deploy, deploy under traffic, and watch a bad release roll back."""

import argparse
import io
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from lab import Lab, LabError, Project, Traffic, faults


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the server up until Ctrl-C")
    parser.add_argument("--picture", type=Path, help="save the rollback as an SVG picture")
    options = parser.parse_args(argv)
    with Lab() as lab, tempfile.TemporaryDirectory(prefix="deployer-demo-") as directory:
        _heading("Booting a server with nginx, PHP-FPM, Redis and Supervisor")
        server, project = lab.boot(), Project(Path(directory), lab)
        _heading("A first deploy")
        _deploy(project, 0)
        server.supervisor(count=3)
        server.wait_for_workers(3)
        with Traffic(server) as traffic:
            _heading("A one-file change, under requests and jobs")
            project.change()
            _deploy(project, 0)
            good = server.current()
            _heading("A release whose workers crash")
            faults.workers_crash(project)
            _deploy(project, 2, options.picture)
        releases = [worker.release for worker in server.workers()]
        if traffic.problems or releases != [good] * 3:
            raise LabError(f"The demo went wrong: {traffic.problems}, with workers on {releases}")
        _heading(
            f"Seen from outside: 3 workers on {good}; {traffic.requests} requests, none failed; "
            f"{len(traffic.dispatched)} jobs, none lost, cut short or run twice"
        )
        if options.keep:
            project.revert()
            print(f"The site: http://{server.address}/\nThe project: {project.path}")
            print(f"In a root shell there, try {project.env['PATH'].partition(':')[0]}/invoke --list")
            print("Or: ssh -F ssh_config web1\nCtrl-C removes it all.", flush=True)
            signal.pause()
    return 0


def _heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _deploy(project: Project, expected: int, picture: Path | None = None) -> None:
    env = project.env | {"TERM": "xterm-256color"}
    if picture:
        recording = project.path.parent / "recording"
        argv = ["script", "--quiet", "--return", "--command", "stty cols 132; invoke deploy", str(recording)]
    else:
        argv = ["invoke", "deploy"]
    code = subprocess.run(argv, cwd=project.path, env=env).returncode
    if code != expected:
        raise LabError(f"`invoke deploy` exited {code}, not {expected}")
    if picture:
        _save_picture(recording.read_bytes().decode().replace(env["XDG_STATE_HOME"], "~/.local/state"), picture)


def _save_picture(recording: str, path: Path) -> None:
    from rich.console import Console
    from rich.text import Text

    # Keep what stayed on the screen: a spinner's line is erased before the next one is written.
    lines = re.sub(r"[^\n]*\r\n[^\n]*?\x1b\[1A", "", recording).split("\r\n")
    kept = [line.rpartition("\x1b[2K")[2] for line in "\n".join(lines).split("\n")[1:-2]]
    console = Console(record=True, width=132, file=io.StringIO())
    console.print(Text.from_ansi(re.sub(r"\x1b\[\?25[lh]", "", "\n".join(["$ invoke deploy", *kept]))))
    picture = console.export_svg(title="artisan-deployer").replace("<text ", '<text xml:space="preserve" ')
    path.write_text(re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL))  # It would load from the web.
