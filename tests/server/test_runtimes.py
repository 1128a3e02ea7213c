"""What we send to a server runs on its interpreters: Python 3.8, the oldest that we support, and PHP."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab import SITE, Traffic, faults
from tests.server.checks import assert_all_on
from tests.server.queue_tools import complaints, doctor, php, sql

ROOT = Path(__file__).parents[2]
# The client's __init__.py does not travel, so the package is given by its path alone.
IMPORT_ALL = """
import importlib, sys, types
sys.modules["deployer"] = types.ModuleType("deployer")
sys.modules["deployer"].__path__ = [sys.argv[1]]
for name in sys.argv[2:]:
    importlib.import_module(name)
print("%d.%d" % sys.version_info[:2])
"""


@pytest.fixture
def python38():
    prefix = Path(sys.prefix) / "python3.8"
    if not (prefix / "bin/python3.8").exists():
        pytest.fail(f"There is no Python 3.8 in {prefix}. `./dev test` installs it, with micromamba.")
    return prefix


def test_every_module_of_the_agent_imports_under_python_38(python38):
    files = [file for side in ("agent", "protocol") for file in (ROOT / "deployer" / side).rglob("*.py")]
    names = [".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for file in files]
    assert "deployer.agent.sequence" in names
    argv = [python38 / "bin/python3.8", "-I", "-S", "-B", "-c", IMPORT_ALL, ROOT / "deployer", *names]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "3.8\n")


def test_a_deploy_that_renames_a_column_under_python_38(python38, live, project):
    unneeded = shutil.ignore_patterns("include", "share", "site-packages", "*.a")
    shutil.copytree(python38, live.container.www / "python3.8", symlinks=True, ignore=unneeded)
    record = {"after": "switch", "run": f"readlink /proc/$PPID/exe >{SITE}/shared/interpreter"}
    project.configure({"ssh": {"python": "/var/www/python3.8/bin/python3.8"}, "hooks": [record]})
    live.supervisor(count=1)
    live.wait_for_workers(1)
    faults.rename_column(project)

    with Traffic(live, requests=5, jobs=1) as traffic:
        release = project.run("deploy", "--json").expect(0).json["release"]
    assert traffic.problems == {}
    assert live.read(f"{SITE}/shared/interpreter") == "/var/www/python3.8/bin/python3.8\n"
    assert sql(live, "select distinct modern from notes") == ["old"]
    assert_all_on(live, release, 1)
    assert complaints(doctor(project)) == set()


def test_a_deploy_needs_no_putenv(live, project):
    live.run("for folder in /etc/php/*/cli/conf.d; do echo disable_functions=putenv >$folder/hardened.ini; done")
    project.configure({"workers": {"mode": "none"}})
    project.run("deploy").expect(0)


def test_every_php_file_compiles(server):
    files = [file.relative_to(ROOT) for folder in ("deployer", "lab") for file in (ROOT / folder).rglob("*.php")]
    assert {file.parts[0] for file in files} == {"deployer", "lab"}
    for file in files:
        (server.container.www / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, server.container.www / file)
    # PHP exits 0 after a warning or a deprecation, so all that it prints counts.
    lint = "cd /var/www; xargs -0 -n 1 php -n -d error_reporting=-1 -d display_errors=1 -l 2>&1"
    said = server.run(lint, stdin="\0".join(map(str, files)), check=False).stdout
    assert said.splitlines() == [f"No syntax errors detected in {file}" for file in files]


# For each class of ours that has a parent: the members that it names, and that the parent keeps to itself.
HIDDEN_MEMBERS = r"""
foreach (json_decode('%s', true) as [$parent, $names]) {
    $class = new ReflectionClass($parent);
    foreach ([...$class->getMethods(), ...$class->getProperties()] as $member) {
        if (! $member->isPublic() && in_array($member->name, $names)) {
            echo "{$class->getShortName()}::$member->name\n";
        }
    }
}
"""
WAYS_AROUND = r"bindTo\(|Closure::bind|\}\)->call\(|setAccessible|Reflection(Property|Method)|get_object_vars"


def hidden_members(server, sources):
    subclasses = []
    for code in sources:
        found = re.findall(r"(?ms) extends ([\w\\]+)\n( *)\{(.*?)^\2\}", code)
        assert len(found) == len(re.findall(r"class\b[^\n]* extends [A-Z]", code)), "A subclass is laid out otherwise."
        for parent, _, body in found:
            imported = re.search(rf"(?m)^use ([\w\\]+\\{re.escape(parent)});", code)
            names = re.findall(r"(?:->|::\$?|function |(?:public|protected|private) \$)(\w+)", body)
            subclasses.append([imported[1] if imported else parent, names])
    return php(server, HIDDEN_MEMBERS % json.dumps(subclasses).replace("\\", "\\\\")).split()


def test_our_php_names_only_what_laravel_makes_public(live):
    sources = [file.read_text() for file in (ROOT / "deployer").rglob("*.php")]
    assert [found[0] for code in sources for found in re.finditer(WAYS_AROUND, code)] == []
    assert hidden_members(live, sources) == []
    peeking = "use Illuminate\\Cache\\Lock;\nclass A extends Lock\n{\n    function a() { $this->getCurrentOwner(); }\n}"
    assert hidden_members(live, [peeking]) == ["Lock::getCurrentOwner"]
