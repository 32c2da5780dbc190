import ast
import subprocess
import sys

import pytest

LAYERS = ["attention", "envs", "agents", "runners"]
RUNNERS = {  # a part imports only those of lower rank
    "machine": 0,
    "identity": 0,
    "copying": 0,
    "plugins": 1,
    "store": 2,
    "scoring": 3,
    "describing": 3,
    "reopening": 3,
    "adjusting": 4,
    "predicting": 4,
    "run": 5,
    "training": 6,
    "reporting": 6,
    "studies": 7,
    "stressing": 7,
    "demos": 7,
    "app": 8,
    "printing": 8,
    "cli": 9,
}


def imports(root, part):
    """What the folder or module `part` imports of the project, each as a path such as `envs, task, Task`."""
    for file in [*(root / part).rglob("*.py"), *(root / part).rglob("*.pyi"), *root.glob(f"{part}.py")]:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not (node.module or "").startswith("glimpsegym"), file
                if node.level:
                    module = [*file.relative_to(root).parts[: -node.level], *(node.module or "").split(".")]
                    yield from ([*filter(None, module), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(root, layer):
    reached = {path[0] for path in imports(root, layer)}
    assert layer in reached and reached <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_the_rules_do_not_import_the_agent_that_imports_them(root):
    assert "glimpse" not in {path[1] for path in imports(root, "agents/rules")}


def test_the_parts_of_the_runners_keep_their_order(root):
    assert {file.stem for file in (root / "runners").glob("[a-z]*")} == set(RUNNERS)
    for part, rank in RUNNERS.items():
        reached = {path[1] for path in imports(root, f"runners/{part}") if path[0] == "runners" and path[1:]}
        assert all(RUNNERS[other] < rank for other in reached - {part}), part


@pytest.mark.parametrize("word", ["--help", "list"])
def test_help_and_list_do_not_import_torch(word):
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules)); "
    code += "from glimpsegym.runners.cli import main; main()"
    output = subprocess.run(
        [sys.executable, "-c", code, word], capture_output=True, text=True, check=True
    ).stdout
    assert "compare" in output or "cluttered-mnist" in output
    assert output.split()[-1] == "False"
