import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from launching import build_launcher_arguments
from safetensors.torch import load_file

import heritage
from examples import bare_machine
from heritage import InputError
from heritage.cli import main
from heritage.networks.weights import SHIPPED_DIRECTORY, load_network, read_header
from heritage.training.plugins import load_plugin
from heritage.training.presets import PRESETS

pytestmark = pytest.mark.usefixtures("tiny_recipe", "restore_registries")

ROOT = Path(__file__).parents[2]
RELEASED_PLUGIN = ROOT / "tests/stored/plugin-0.4.0/own_network.py"
SHRINK_VALIDATION = "from heritage.training import validation; validation.CROP_PX = 16; validation.CROP_COUNT = 2; "


def test_finetuning_changes_shipped_weights_slightly_and_keeps_other_runs(painting, hole_mask, tmp_path, capsys):
    (tmp_path / "photos").mkdir()
    for index in range(3):
        PIL.Image.fromarray(np.roll(painting, 40 * index, 0)).save(tmp_path / f"photos/{index}.png")
    run_directory = tmp_path / "run"
    command = ["train", "auto", "--from", "auto", "--data", str(tmp_path / "photos"), "-o", str(run_directory)]
    assert main([*command, "--length", "0.0006"]) == 0
    assert "validation_hole_psnr" in capsys.readouterr().out
    assert list((run_directory / "tensorboard").glob("events.*"))
    shipped = heritage.restore(painting, hole_mask, quality="draft").image
    finetuned = heritage.restore(painting, hole_mask, quality="draft", weights=run_directory).image
    assert 0 < abs(shipped.astype(int) - finetuned)[hole_mask].mean() < 2

    assert main([*command, "--length", "0.003"]) == 1
    assert "other settings" in capsys.readouterr().err
    with pytest.raises(InputError, match="holds weights for auto, not mural"):
        heritage.restore(painting, hole_mask, "mural", weights=run_directory)


def test_resume_uses_the_stored_recipe_after_a_preset_change(
    tiny_recipe, image_directory, tmp_path, monkeypatch, capsys
):
    def train_steps(step_count, output_name, *options):
        stage = replace(tiny_recipe.stages[0], steps=step_count, validate_every=1)
        monkeypatch.setitem(PRESETS["shipped"], "tiny", replace(tiny_recipe, stages=(stage,)))
        arguments = ["--from", ROOT / "tests/stored/0.1.0/run", "--data", image_directory, "-o", tmp_path / output_name]
        return main(["train", "tiny", *map(str, arguments), *options])

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    assert train_steps(2, "uninterrupted") == 0
    with monkeypatch.context() as patch:
        patch.setattr("heritage.training.callbacks.TensorBoardCallback.on_validation_end", raise_interrupt)
        assert train_steps(2, "resumed") == 130
    assert train_steps(5, "resumed") == 1
    assert "--resume" in capsys.readouterr().err
    assert train_steps(5, "resumed", "--resume") == 0
    expected, actual = (load_file(tmp_path / name / "model.safetensors") for name in ("uninterrupted", "resumed"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert train_steps(5, "missing", "--resume") == 1


def test_released_plugin_trains_in_two_processes_and_restores(
    image_directory, painting, hole_mask, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("shrink.py").write_text(SHRINK_VALIDATION + "RECIPES = {'unused': {}}")
    plugin_option = ["--add", str(RELEASED_PLUGIN)]
    command = [sys.executable, "-m", *build_launcher_arguments(), "heritage", "train", "dilated", *plugin_option]
    command += ["--add", "shrink.py", "--data", image_directory, "--minutes", "0.002", "--device-data"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(Path("runs/dilated/recipe.json").read_text())["processes"] == 2
    assert "spectrum 0." in process.stdout

    PIL.Image.fromarray(painting).save("image.png")
    PIL.Image.fromarray(hole_mask).save("mask.png")
    restore_command = ["restore", "image.png", "--mask", "mask.png", "-o", "result.png", "--weights", "runs/dilated"]
    assert main(restore_command) == 1
    assert "defines it with --add" in capsys.readouterr().err
    assert main([*restore_command, *plugin_option]) == 0
    assert json.loads(Path("result.png.json").read_text())["passes"][0]["method"] == "dilated"


def test_example_plugin_trains_to_the_same_weights_as_the_released_one(image_directory, tmp_path):
    for name, path in (("example", ROOT / "examples/own_network.py"), ("released", RELEASED_PLUGIN)):
        arguments = ["--add", path, "--data", image_directory, "--length", "0.0001", "-o", tmp_path / name]
        assert main(["train", "dilated", *map(str, arguments)]) == 0
    actual, expected = (load_file(tmp_path / name / "model.safetensors") for name in ("example", "released"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert actual["head.weight"].any()


@pytest.mark.parametrize("name", ["mural", "embroidery"])
def test_distillation_example_finetunes_the_shipped_weights(name, image_directory, tmp_path, capsys):
    arguments = ["--add", ROOT / "examples/distillation.py", "--from", name, "--data", image_directory]
    assert main(["train", f"{name}-distilled", *map(str, arguments), "--length", "0.0001", "-o", str(tmp_path)]) == 0
    assert float(re.search(r"distillation ([0-9.]+)", capsys.readouterr().out)[1]) > 0
    assert read_header(tmp_path) == read_header(SHIPPED_DIRECTORY / name)


def test_plugin_with_a_renamed_hook_is_refused(tmp_path):
    source = RELEASED_PLUGIN.read_text() + "SpectrumObjective.critic_loss = lambda *arguments: 0\n"
    (tmp_path / "plugin.py").write_text(source)
    with pytest.raises(InputError, match=r"rename SpectrumObjective\.critic_loss to compute_discriminator_loss"):
        load_plugin(tmp_path / "plugin.py")


def test_plugin_imports_modules_beside_it_without_shadowing_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "eval.py").write_text("raise SystemExit")
    (tmp_path / "plugin_recipes.py").write_text("RECIPES = {'mine': {}}")
    (tmp_path / "plugin.py").write_text("import eval.tiles\nfrom plugin_recipes import RECIPES")
    assert load_plugin(tmp_path / "plugin.py") == ["mine"]
    assert sys.path.index(str(tmp_path)) > sys.path.index(str(ROOT))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_unusable_device_is_refused_before_the_run_starts(image_directory, tmp_path, capsys):
    command = ["train", "tiny", "--data", str(image_directory), "-o", str(tmp_path / "run"), "--device"]
    assert main([*command, "cuda"]) == 1
    assert "--device cuda is unusable" in capsys.readouterr().err and not (tmp_path / "run").exists()
    assert main([*command, "cpu"]) == 0


def test_pack_trains_without_optional_libraries(image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["bare_machine", "pack", str(tmp_path / "pack"), "--data", str(image_directory)])
    assert bare_machine.main() == 0
    blocked_modules = ("pyvips", "datasets", "gradio", "tensorboard", "numba", "pydantic")
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked_modules})); {SHRINK_VALIDATION}"
    code += "runpy.run_module('examples.bare_machine', run_name='__main__')"
    arguments = ["train", tmp_path / "pack", "glnet", "--length", "0.0001", "-o", tmp_path / "run"]
    subprocess.run([sys.executable, "-c", code, *arguments], cwd=ROOT, check=True)
    assert load_network(tmp_path / "run").head.weight.any()
