import ast
import json
import zlib
from pathlib import Path

import pytest

from deployer.remote import bundle

AGENT = Path(bundle.__file__).parents[1] / "agent"
TRICKY = '''def f():
    """One.

    # Two "three".
    """
    return r"\\"  # kept", """
        # kept
    """, '#'  # gone
'''


def meaning(source):
    tree = ast.parse(source, feature_version=(3, 8))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body[0].value.value = ""
    return ast.dump(tree), [node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def files_of(operation):
    return json.loads(zlib.decompress(bundle.payload(operation)).decode().rpartition("\nstart(")[2][:-1])


def test_leaving_out_comments_changes_no_code_and_no_line_number():
    for source in [TRICKY, *(file.read_text() for file in AGENT.rglob("*.py"))]:
        assert meaning(bundle.lean(source)) == meaning(source)
    assert "gone" not in bundle.lean(TRICKY) and "Two" not in bundle.lean(TRICKY)


@pytest.mark.parametrize("extra", sorted({file.stem for file in (AGENT / "extras").glob("[a-z]*.py")}))
def test_an_extra_travels_only_with_its_own_operations(extra):
    assert f"deployer/agent/extras/{extra}.py" in files_of(f"extras.{extra}:any")
    assert not [name for name in files_of("sequence:deploy") if f"extras/{extra}" in name]
