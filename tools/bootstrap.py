"""From a fresh clone to a working install, with nothing but Python.

python tools/bootstrap.py demo       make .venv, install, and run the demo
python tools/bootstrap.py test       the same set-up, then the tests; further words go to pytest
python tools/bootstrap.py check      the same set-up, then ruff, mypy and import-linter
python tools/bootstrap.py install    the set-up alone
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = SCRIPTS / ("python.exe" if os.name == "nt" else "python")
LOG = VENV / "install.log"

TASKS = {
    "install": [],
    "demo": [[PYTHON, "-m", "detr", "demo"]],
    "test": [[PYTHON, "-m", "pytest", "--numprocesses=2", "--dist=loadfile"]],
    "check": [
        [PYTHON, "-m", "ruff", "check", "."],
        [PYTHON, "-m", "ruff", "format", "--check", "."],
        [PYTHON, "-m", "mypy"],
        [SCRIPTS / "lint-imports"],
    ],
}


def run(*words: str) -> bool:
    """Whether this module of the new environment succeeds. What it prints replaces the log."""
    with LOG.open("wb") as log:
        return subprocess.run([PYTHON, "-m", *words], cwd=ROOT, stdout=log, stderr=log).returncode == 0


def install_torch() -> None:
    """The build that suits this machine. The default one has no CUDA on Windows, and the newest on Linux."""
    import tomllib

    sys.path.insert(0, str(ROOT))
    from detr.runtime import nvidia

    machine = nvidia.survey()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    packages = [requirement for requirement in project["dependencies"] if requirement.startswith("torch")]
    build = f"--torch-backend={os.environ.get('UV_TORCH_BACKEND', machine.torch_backend)}"
    if not (run("pip", "install", "--quiet", "uv") and run("uv", "pip", "install", build, *packages)):
        print(
            "PyTorch's own index did not give a build for this machine, so the default one is installed. "
            "`detr doctor` will tell whether that can use your GPU.",
            flush=True,
        )
    elif machine.cards and sys.platform == "win32" and not run("pip", "install", "triton-windows"):
        print("Triton could not be installed. Training works without it, more slowly.", flush=True)


def install(target: str) -> None:
    """Install into .venv, unless that was done for this pyproject.toml."""
    stamp = VENV / "installed.txt"
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text(encoding="utf-8") in (f"{version} {target}", f"{version} .[dev]"):
        return
    if not PYTHON.exists() or subprocess.run([PYTHON, "-m", "pip", "-V"], capture_output=True).returncode:
        print(f"Making {VENV}", flush=True)
        try:
            venv.create(VENV, with_pip=True)
        except subprocess.CalledProcessError:
            sys.exit(
                "This Python cannot make a virtual environment. On Debian or Ubuntu, install python3-venv."
            )
    print("Installing PyTorch. It is a large download, so this takes a few minutes.", flush=True)
    install_torch()
    print("Installing relation-detr and the rest of what it needs.", flush=True)
    if not run("pip", "install", "--editable", target):
        sys.stdout.buffer.write(LOG.read_bytes())
        sys.stdout.flush()
        sys.exit("The install failed; pip says why above. Run this command again to go on.")
    if target == ".[dev]":  # for an example's test. It asks for a second OpenCV, which would overwrite ours.
        run("pip", "install", "--no-deps", "trackers")
    stamp.write_text(f"{version} {target}", encoding="utf-8")


def main(words: list[str]) -> int:
    if not words or words[0] not in TASKS:
        print(__doc__)
        return 0 if words[:1] in (["-h"], ["--help"]) else 2
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is the first thing that an old Python meets)
        print(f"relation-detr needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
        return 2
    task, *rest = words
    install(".[dev]" if task in ("test", "check") else ".")
    for command in TASKS[task]:
        if status := subprocess.run([*command, *rest], cwd=ROOT).returncode:
            return status
    if task in ("install", "demo"):
        activate = r".venv\Scripts\activate" if os.name == "nt" else "source .venv/bin/activate"
        print(f"To have the commands `detr` and `accelerate` in this terminal, run: {activate}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(1)
