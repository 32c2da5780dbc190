import ast
import subprocess
import sys

import pytest

LAYERS = ["attention", "envs", "agents", "runners"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(root, layer):
    reached = set()
    for file in (root / layer).rglob("*.py*"):
        if file.suffix in (".py", ".pyi"):
            depth = len(file.relative_to(root).parts)
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom):
                    assert not (node.module or "").startswith("glimpsegym"), file
                    if node.level == depth:
                        reached |= (
                            {node.module.split(".")[0]} if node.module else {a.name for a in node.names}
                        )
    assert reached <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("word", ["--help", "list"])
def test_help_and_list_do_not_import_torch(word):
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules)); "
    code += "from glimpsegym.runners.cli import main; main()"
    output = subprocess.run(
        [sys.executable, "-c", code, word], capture_output=True, text=True, check=True
    ).stdout
    assert "compare" in output or "cluttered-mnist" in output
    assert output.split()[-1] == "False"
