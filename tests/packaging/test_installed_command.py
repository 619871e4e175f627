"""`textgen` as a user gets it: in a new environment, far from the checkout, with only its declared dependencies."""

import os
import shutil
import sys
import tomllib

import pytest
import yaml

from testbed.cache import CHECKOUT
from testbed.errors import SetupError
from testbed.shell import run

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
NEED_AN_EXTRA = {"worker", "ui", "parquet"}
CLEAN = {
    name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_DIR", "GIT_INDEX"))
}


def wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that changes not yet committed are tested too."""
    run("git", "init", folder, env=CLEAN)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    git = ("git", f"--git-dir={folder}/.git", f"--work-tree={CHECKOUT}", *author)
    run(*git, "add", "--all", cwd=CHECKOUT, env=CLEAN)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=CHECKOUT, env=CLEAN)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def installed(request, tmp_path_factory):
    """Runs a program of the new environment."""
    source = request.param(tmp_path_factory.mktemp("source"))
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(CHECKOUT / "examples", home / "examples")
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
    pip = (sys.executable, "-m", "pip", "--python", home / "venv/bin/python")
    run(*pip, "install", "--no-compile", "--constraint", CHECKOUT / "requirements/image.txt", source, env=CLEAN)
    yield lambda program, *arguments: run(home / "venv/bin" / program, *arguments, cwd=home, env=CLEAN)
    shutil.rmtree(home)


def test_it_reports_the_projects_version(installed):
    assert PROJECT["project"]["version"] in installed("textgen", "--version").split()


def test_it_renders_the_example(installed):
    objects = yaml.safe_load_all(installed("textgen", "render", "examples/vllm-cpu.yaml"))
    kinds = {each["kind"]: each["metadata"]["name"] for each in objects}
    assert kinds["Service"] == "smol"
    assert "Deployment" in kinds


def test_without_the_extra_it_says_what_to_install(installed):
    with pytest.raises(SetupError, match=r'pip install "\.\[transformers\]"'):
        installed("textgen", "serve", "examples/quickstart.yaml", "--port=0", "--admin-port=0")


def test_without_the_parquet_extra_a_batch_says_what_to_install(installed):
    with pytest.raises(SetupError, match=r"pip install '\.\[parquet\]'"):
        installed("textgen", "batch", "examples/reviews.csv", "-o", "out.parquet", "--url=http://127.0.0.1:1")


def test_every_module_of_the_checkout_imports(installed):
    """The command imports lazily, so it would start without a file or a dependency that only pods need."""
    modules = [
        ".".join(path.relative_to((CHECKOUT / package).parent).with_suffix("").parts).removesuffix(".__init__")
        for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        for path in (CHECKOUT / package).rglob("*.py")
        if path.name != "__main__.py" and NEED_AN_EXTRA.isdisjoint(path.relative_to(CHECKOUT).parts)
    ]
    script = "import importlib, sys\nfor name in sys.argv[1:]: print(importlib.import_module(name).__file__)"
    files = installed("python", "-c", script, *modules).splitlines()
    assert len(files) == len(modules) > 0
    assert [file for file in files if "site-packages" not in file] == []
