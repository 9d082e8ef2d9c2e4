"""Build the wheel, check its contents, install it outside the checkout, and use it offline.

The new environment borrows this one's dependencies.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import urllib.request
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("heritage", "eval", "eyetrack", "datasets_scripts")


def build_wheel(directory: Path) -> Path:
    """Build the wheel in `directory`, and check that it holds the packages' tracked files and nothing else."""
    tracked_names = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    for name in tracked_names:
        (directory / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / "source" / name)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "./source"], cwd=directory, check=True)
    (wheel_path,) = directory.glob("*.whl")
    expected = {name for name in tracked_names if name.split("/")[0] in PACKAGES}
    actual = {name for name in zipfile.ZipFile(wheel_path).namelist() if ".dist-info/" not in name}
    assert actual == expected, f"The wheel lacks {expected - actual}, and should not hold {actual - expected}."
    return wheel_path


def install_wheel(wheel_path: Path, directory: Path) -> Path:
    """Install `wheel_path` into a new environment in `directory`, and return the directory of its commands."""
    venv.create(directory)
    paths = sysconfig.get_paths("venv", {"base": str(directory)})
    pip_command = [sys.executable, "-m", "pip", "--python", str(directory)]
    subprocess.run([*pip_command, "install", "-q", "--no-deps", "--ignore-installed", wheel_path], check=True)
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return Path(paths["scripts"])


def check_commands(scripts_directory: Path, directory: Path) -> None:
    """Run the commands in `scripts_directory`, with `directory` as the working directory."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HERITAGE_JOBS": str(directory), "PYTHONUNBUFFERED": "1"}
    environment.pop("PYTHONPATH", None)

    def run_command(command: str) -> str:
        program, *arguments = command.split()
        return subprocess.check_output(
            [scripts_directory / program, *arguments], cwd=directory, env=environment, text=True
        )

    assert str(scripts_directory.parent) in run_command("python -c print(__import__('heritage').__file__)")
    run_command("python -c __import__('PIL.Image').Image.effect_mandelbrot((256,192),(-2,-1,1,1),99).save('a.png')")
    run_command("heritage damage a.png -o suite --masks crease --coverage 2")
    run_command("python -m eval suite --methods telea -o scores")
    run_command("python -m eyetrack demo -o demo")
    (directory / "eval.py").write_text("raise SystemExit('The working directory shadows the package eval.')")
    run_command("heritage restore suite/damaged --mask suite/masks -o out")
    run_command("python -m heritage verify out/a-crease.png")
    command = [scripts_directory / "heritage", "page"]
    with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stdout or () if "http://127.0.0.1" in line)
            assert b"Heritage" in urllib.request.urlopen(url).read()
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_name:
        work_directory = Path(temporary_name)
        check_commands(install_wheel(build_wheel(work_directory), work_directory / "venv"), work_directory)
    print("The wheel works.")
