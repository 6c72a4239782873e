"""The package's shape."""

import ast
from collections import Counter

from tests.support import ROOT

# Each imports only from those before it. `commands` reaches the later ones when a command is called.
ORDER = "errors checks presets config_file config system tracing xp policy episodes envs backends method runs trainer"
ORDER += " searches sweeps tools commands cli"
TREES = {path: ast.parse(path.read_bytes()) for path in (ROOT / "fastcem").rglob("*.py")}


def test_imports_point_one_way():
    rank = ORDER.split().index
    for path, tree in TREES.items():
        own = path.relative_to(ROOT / "fastcem").parts[0].removesuffix(".py")
        for node in [] if own in ("__init__", "__main__", "train") else ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fastcem."):
                assert rank(node.module.split(".")[1]) <= rank(own), f"{path} imports {node.module}"


def test_no_two_classes_have_one_name():
    names = Counter(node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
