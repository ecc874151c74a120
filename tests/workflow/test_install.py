"""Installed outside the checkout, the package carries the workflow."""

import os
import shutil
import subprocess
import sys

import pytest

from flatprof import bundle

PIP = [sys.executable, "-m", "pip", "-qq"]
OWN_ONLY = ["--no-deps", "--no-build-isolation"]


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree, so that uncommitted work is tested too."""
    folder = tmp_path / "repository"
    for name in ("scripts", "rules", "envs", "examples"):
        shutil.copytree(bundle.ROOT / name, folder / name)
    for name in ("Snakefile", "config.yaml", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(bundle.ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *command], check=True)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_example_builds(project, repository, tmp_path, origin):
    package = f"git+{repository.as_uri()}"
    if origin == "wheel":
        subprocess.run([*PIP, "wheel", *OWN_ONLY, "-w", tmp_path, repository], check=True)
        package = next(tmp_path.glob("*.whl"))
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OWN_ONLY, "-t", site, package], check=True)
    project.env["PYTHONPATH"] = str(site)
    project.env["PATH"] = f"{site / 'bin'}{os.pathsep}{project.env['PATH']}"

    root = project.run(sys.executable, "-c", "from flatprof import bundle; print(bundle.ROOT)")
    assert root.output.startswith(str(site))
    project.flatprof("init", "--example", ".")
    project.snakemake(cores=8)
    project.flatprof("verify", "results/qwen235/latest")
