"""Copies installed outside the checkout, and their kernel cache."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, python


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "fastcem", folder / "fastcem", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def install(requirement):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", "site"]
    process = python("-m", "pip", "install", *options, requirement)
    assert process.returncode == 0, process.stderr
    site = Path("site").resolve()
    assert python("-c", "import fastcem; print(fastcem.__file__)", PYTHONPATH=str(site)).stdout.startswith(str(site))
    return site


def train_from(site, **variables):
    process = python("-m", "fastcem.train", PYTHONPATH=str(site), NUMBA_CACHE_DIR="", **variables)
    assert (process.returncode, process.stderr) == (0, "")
    assert "Solved!" in process.stdout
    return process.stdout


def test_a_wheel_trains_and_compiles_again_only_after_an_edit(source):
    assert python("-m", "build", "--no-isolation", "--outdir", "dist", source).returncode == 0
    site = install(next(Path("dist").glob("*.whl")))
    assert list(site.glob("bin/fastcem*"))
    assert train_from(site).count("Compiling kernels") == 1
    assert "Compiling kernels" not in train_from(site)

    dynamics = site / "fastcem" / "envs" / "cartpole.py"
    dynamics.write_text(dynamics.read_text().replace("spin), 1.0, fell", "spin), 2.0, fell"))
    output = python("-m", "fastcem.train", "--target-return=999", PYTHONPATH=str(site)).stdout
    assert "Solved!" in output and "bound 1000.0" in output


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_trains_even_with_nowhere_to_cache(source, tmp_path):
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m all"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
    site = install(f"git+{source.as_uri()}")

    # A file in the way stops even the superuser from making a folder.
    blocker = tmp_path / "blocker"
    for path in (blocker, site / "fastcem" / "backends" / "cpu" / "__pycache__"):
        path.touch()
    assert "Compiling kernels" in train_from(site, HOME=str(blocker), XDG_CACHE_HOME=str(blocker))
    assert not list(site.rglob("*.nbi"))
