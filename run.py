"""Set up .venv if necessary, then serve the page (`python run.py`) or run the tests (`python run.py test`)."""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TEST_TARGET = ".[dev,perceptual]"

TORCH_VERSION = "2.13.0"  # The tested release. requirements.txt accepts a range.
TORCH_INDEX = "https://download.pytorch.org/whl"
# Per CUDA build, newest first: the minimum driver version, and the range of compute capabilities that it supports.
CUDA_BUILDS = {"cu130": (580, 7.5, float("inf")), "cu126": (528, 5.0, 9.0)}


def run_python(*arguments: str, quiet: bool = False) -> bool:
    """Run the interpreter of .venv with `arguments`, and return whether it succeeded. `quiet` hides its output."""
    return subprocess.run([PYTHON, *arguments], cwd=ROOT, capture_output=quiet).returncode == 0


def select_torch_build() -> str:
    """Return the key in `CUDA_BUILDS` that supports the first NVIDIA GPU and its driver, or else "cpu"."""
    command = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
        driver_text, capability_text = output.splitlines()[0].split(",")
        driver_version = int(driver_text.split(".")[0])
        capability = float(capability_text)
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return "cpu"
    for build, (min_driver_version, min_capability, max_capability) in CUDA_BUILDS.items():
        if driver_version >= min_driver_version and min_capability <= capability <= max_capability:
            return build
    return "cpu"


def install_torch(build: str) -> None:
    """Install the torch `build`: "cpu", a key of `CUDA_BUILDS`, or "pypi" for the default build of pip's index."""
    if build == "pypi" or sys.platform == "darwin":  # macOS has one build, which includes MPS.
        print(f"Installing torch {TORCH_VERSION}.", flush=True)
        succeeded = run_python("-m", "pip", "install", f"torch=={TORCH_VERSION}")
    else:
        size_note = "" if build == "cpu" else " This CUDA build is several GB."
        print(f"Installing torch {TORCH_VERSION}+{build}.{size_note}", flush=True)
        command = ["-m", "pip", "install", f"torch=={TORCH_VERSION}+{build}"]
        # A wheel that pip finds on disk (its `find-links` setting) needs no access to PyTorch's index.
        succeeded = run_python(*command, "--no-index", "--no-deps", quiet=True)
        succeeded = succeeded or run_python(*command, "--extra-index-url", f"{TORCH_INDEX}/{build}")
    if not succeeded:
        sys.exit(
            f"torch {TORCH_VERSION} ({build}) could not be installed; pip's message is above. "
            "`python run.py --torch pypi` takes the build on PyPI, which is several GB on Linux."
        )


def install_project(target: str, torch_build: "str | None") -> None:
    """Install the pip requirement `target` into .venv, unless that was done since the requirements last changed.

    `torch_build` is as in `install_torch`. None keeps the installed torch, or selects a build if there is none.
    """
    stamp_path = VENV / f"installed{target}.txt"
    requirements = b"".join((ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml"))
    if torch_build is None and stamp_path.exists() and stamp_path.read_bytes() == requirements:
        return
    print("Setting up .venv. The first time takes a few minutes.", flush=True)
    stamp_path.unlink(missing_ok=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    if torch_build or not run_python("-m", "pip", "show", "torch", quiet=True):
        install_torch(torch_build or select_torch_build())
    print("Installing Heritage and its other dependencies.", flush=True)
    if not run_python("-m", "pip", "install", "--editable", target):
        sys.exit("The installation failed; pip's message is above.")
    stamp_path.write_bytes(requirements)


def main() -> int:
    """Run the action on the command line, and return its exit status. Unknown arguments go to pytest."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("action", nargs="?", choices=["serve", "test"], default="serve")
    parser.add_argument(
        "--torch",
        choices=["cpu", *CUDA_BUILDS, "pypi"],
        help="the torch build to install (default: CUDA if there is a supported NVIDIA GPU, otherwise cpu)",
    )
    arguments, pytest_arguments = parser.parse_known_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Heritage needs Python 3.11 or newer, got {sys.version.split()[0]}.")
    if arguments.action == "serve":
        install_project(".", arguments.torch)
        return subprocess.call([PYTHON, "app.py"], cwd=ROOT)
    install_project(TEST_TARGET, arguments.torch)
    if not shutil.which("chromium") and not run_python("-m", "playwright", "install", "chromium"):
        print("Chromium could not be installed, so the browser tests will be skipped.")
    return subprocess.call([PYTHON, "-m", "pytest", *pytest_arguments], cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
