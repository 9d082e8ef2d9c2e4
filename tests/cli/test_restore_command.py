import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from launching import build_launcher_arguments
from threadpoolctl import threadpool_limits
from torch import distributed

import heritage
from heritage.cli import common, main
from heritage.io.masks import read_mask
from heritage.provenance.record import read_record

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def files(painting, hole_mask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(painting, "a.png")
    save_image(hole_mask, "m.png")


def save_image(array, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(array).save(path, **options)


def run_restore(arguments):
    return main(["restore", "--method", "telea", *arguments.split()])


def run_python(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)


def test_the_command_gives_what_the_call_gives_offline(painting, hole_mask):
    process = run_python("-m", "heritage", "restore", "a.png", "--mask", "m.png", "-o", "out/b.png")
    assert (process.returncode, process.stderr) == (0, "")
    np.testing.assert_array_equal(PIL.Image.open("out/b.png"), heritage.restore(painting, hole_mask).image)


@pytest.mark.parametrize(
    "arguments",
    [
        "heritage --help",
        "heritage restore a.png --mask gone.png -o b.png",
        "heritage restore a.png -o b.jpg",
        "heritage train x --data .",
        "eval -h",
    ],
)
def test_help_and_refusals_do_not_import_torch(arguments):
    imports = run_python("-X", "importtime", "-m", *arguments.split()).stderr
    assert "heritage.cli.common" in imports
    assert "torch" not in imports


def test_training_needs_only_what_a_bare_gpu_image_has():
    imports = run_python("-X", "importtime", "-c", "import heritage.training.loop").stderr.split()
    assert "accelerate" in imports
    assert not {"datasets", "gradio", "pyvips"} & set(imports)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gone.png --mask m.png -o b.png", "gone.png does not exist"),
        ("a.png --mask gone.png -o b.png", "gone.png does not exist"),
        ("text.png --mask m.png -o b.png", "text.png is not a readable image"),
        ("a.png --mask text.png -o b.png", "text.png is not a readable image"),
        ("cut.png --mask m.png -o b.png", "cut.png is not a readable image"),
        ("cut.jpg --mask m.png -o b.png", "cut.jpg is not a readable image"),
        ("a.png --mask small.png -o b.png", "mask is 256x50 but the image is 256x192"),
        ("cmyk.tif --mask m.png -o b.png", "cmyk"),
        ("pages.tif --mask m.png -o b.png", "several pages"),
        ("a.png --mask m.png --ignore small.png -o b.png", "ignore mask is 256x50"),
        ("a.png --mask m.png --ignore small.png -o small.png --overwrite", "is an input"),
        ("a.png --mask m.png --reference a.png -o b.png", "--reference needs the method auto"),
        ("a.png --mask m.png --lines m.png -o b.png", "--lines needs the method"),
        ("a.png --mask m.png --method diffusion -o b.png", "needs a --pipeline"),
        ("a.png --mask m.png --method auto --weights gone -o b.png", "no weights at gone"),
        ("a.png --mask m.png --method auto --weights . -o b.png", "does not hold Heritage weights"),
        ("a.png -o b.png", "no transparent holes"),
        (". --mask m.png -o .", "a separate output directory"),
        ("a.png --mask m.png --seed -1 -o b.png", "seed"),
        ("a.png --mask m.png -o b.jpg", "must end in .png or .tif"),
        ("a.png --mask m.png -o a.png --overwrite", "is an input"),
        ("a.png --mask m.png -o m.png --overwrite", "is an input"),
        ("a.png --mask m.png -o . --overwrite", "is an input"),
        ("a.png --mask m.png -o text.png", "--overwrite"),
        ("a.png --mask m.png -o text.png/b.png", "Not a directory"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_changes(arguments, cause, painting, hole_mask, capfd):
    Path("text.png").write_text("notes")
    save_image(hole_mask[:50], "small.png")
    save_image(painting, "pages.tif", save_all=True, append_images=[PIL.Image.fromarray(painting[:100, :50])])
    PIL.Image.fromarray(painting).convert("CMYK").save("cmyk.tif")
    for cut in (Path("cut.png"), Path("cut.jpg")):
        save_image(painting, cut)
        cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 9 // 10])
    before = {path: path.read_bytes() for path in Path().iterdir()}

    assert run_restore(arguments) == 1

    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("edited", ["b.png", "b.png.json"])
def test_our_own_output_is_replaced_until_someone_edits_it(edited):
    assert run_restore("a.png --mask m.png -o b.png") == 0
    assert run_restore("a.png --mask m.png -o b.png") == 0
    edit = Path(edited).read_bytes() + b" "
    Path(edited).write_bytes(edit)
    assert run_restore("a.png --mask m.png -o b.png") == 1
    assert Path(edited).read_bytes() == edit
    assert run_restore("a.png --mask m.png -o b.png --overwrite") == 0
    assert Path(edited).read_bytes() != edit


def test_a_directory_pairs_by_name_and_goes_on_past_a_bad_file(painting, hole_mask, capfd):
    for name in ("a.TIF", "b.jpg", "c.png", "d.webp"):
        save_image(painting, f"in/{name}")
    for name, mask in {"A.png": hole_mask, "b_Mask.png": hole_mask[::-1], "d.tif": hole_mask}.items():
        save_image(mask, f"masks/{name}")

    assert run_restore("in --mask masks -o out") == 1

    assert "c.png: It has no mask" in capfd.readouterr().err
    assert {path.name for path in Path("out").glob("*.json")} == {"a.TIF.json", "b.png.json", "d.png.json"}
    np.testing.assert_array_equal(
        PIL.Image.open("out/b.png"), heritage.restore("in/b.jpg", hole_mask[::-1], "telea").image
    )


def test_masks_may_lie_beside_their_images(painting, hole_mask):
    save_image(painting, "in/a.png")
    save_image(hole_mask, "in/a_mask.png")
    assert run_restore("in --mask in -o out") == 0
    assert [path.name for path in Path("out").glob("*.png")] == ["a.png"]


def test_an_image_may_itself_be_called_a_mask(painting, hole_mask):
    save_image(painting, "in/opera_mask.tif")
    save_image(hole_mask, "masks/opera_mask.png")
    assert run_restore("in --mask masks -o out") == 0
    assert Path("out/opera_mask.tif").exists()


def test_ignore_masks_pair_by_name_and_are_optional(painting, hole_mask):
    for name in ("a", "b"):
        save_image(painting, f"in/{name}.png")
        save_image(hole_mask, f"masks/{name}.png")
    save_image(hole_mask, "masks/a_ignore.png")
    assert run_restore("in --mask masks --ignore masks -o out") == 0
    assert [np.array_equal(PIL.Image.open(f"out/{name}.png"), painting) for name in "ab"] == [True, False]


def test_two_images_never_share_an_output(painting, capfd):
    save_image(painting, "in/a.jpg")
    save_image(painting, "in/A.png")
    assert run_restore("in --mask m.png -o out") == 1
    assert "one name" in capfd.readouterr().err
    assert not Path("out").exists()


def read_results(directory):
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in Path(directory).rglob("*.png")}


def test_subdirectories_are_kept_and_results_and_masks_inside_the_directory_are_no_input(painting, hole_mask):
    for cave, mask in {"North": hole_mask, "south": hole_mask[::-1]}.items():
        save_image(painting, f"in/{cave}/a.png")
        save_image(mask, f"in/masks/{cave.lower()}/A.png")
    for _ in range(2):
        assert run_restore("in --mask in/masks -o in/out") == 0
        assert read_results("in/out").keys() == {"North/a.png", "south/a.png"}
    expected = heritage.restore(painting, hole_mask[::-1], "telea").image
    np.testing.assert_array_equal(PIL.Image.open("in/out/south/a.png"), expected)


def test_only_what_changed_is_done_again(painting, hole_mask, capfd):
    def list_skipped(options=""):
        assert run_restore(f"in --mask masks -o out {options}") == 0
        return [line[4] for line in capfd.readouterr().out.splitlines() if "already done" in line]

    for name in "abcd":
        save_image(painting, f"in/{name}.png")
        save_image(hole_mask, f"masks/{name}.png")
    assert list_skipped() == []
    save_image(painting[::-1], "in/a.png")
    save_image(hole_mask[::-1], "masks/b.png")
    Path("out/c.png").unlink()
    assert list_skipped() == ["d"]
    assert list_skipped("--seed 1") == []
    assert list_skipped("--seed 1") == list("abcd")


def test_two_processes_give_what_one_gives(painting, hole_mask, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # As the launcher sets it. The number of threads changes the rounding.
    for index in range(3):
        save_image(np.roll(painting, 50 * index, 1), f"in/{index}.png")
    command = ["heritage", "restore", "in", "--mask", "m.png", "-o"]
    process = run_python("-m", *build_launcher_arguments(), *command, "two")
    assert (process.returncode, process.stdout.count("filled")) == (0, 3), process.stderr
    with threadpool_limits(1):
        assert main([*command[1:], "one"]) == 0
    assert read_results("two") == read_results("one") != {}


@pytest.mark.parametrize(("error", "status"), [(None, 3), (heritage.InputError("bad"), 1), (KeyboardInterrupt(), 130)])
def test_a_launched_command_leaves_its_process_group_before_python_exits(error, status, monkeypatch):
    def run_command():
        if error:
            raise error
        return 3

    monkeypatch.setenv("WORLD_SIZE", "2")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    assert common.run_command(run_command) == status
    assert not distributed.is_initialized()


def test_detection_saves_the_mask_it_used(painting):
    save_image(painting, "b.png")
    assert run_restore("b.png --detect --sensitivity 0.9 -o out/c.png") == 0
    assert read_mask("out/c_mask.png").any()
    np.testing.assert_array_equal(read_mask("out/c_mask.png"), read_record(Path("out/c.png")).inpainted_mask)


@pytest.mark.parametrize("mask", ["", "--mask holes.png"])
def test_transparent_holes_are_their_own_mask_and_come_out_opaque(mask, painting, hole_mask):
    save_image(np.dstack([painting * ~hole_mask[..., None], ~hole_mask * np.uint8(255)]), "holes.png")
    assert run_restore(f"holes.png {mask} -o b.png") == 0
    result = np.asarray(PIL.Image.open("b.png"))
    np.testing.assert_array_equal(result[..., :3], heritage.restore(painting, hole_mask, "telea").image)
    assert (result[..., 3] == 255).all()
    assert heritage.verify("b.png", "holes.png")


def test_an_image_over_the_limit_is_rejected_from_its_header(monkeypatch, capfd):
    save_image(np.zeros((1500, 1500), np.uint8), "big.png")
    Path("big.png").write_bytes(Path("big.png").read_bytes()[:200])  # Decoding it would fail otherwise.
    monkeypatch.setenv("HERITAGE_MAX_MEGAPIXELS", "2")
    assert run_restore("big.png --mask m.png -o b.png") == 1
    assert "1500x1500, over the limit of 2,000,000" in capfd.readouterr().err


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
@pytest.mark.parametrize("name", ["b.png", "b.tif"])
@pytest.mark.parametrize(("handler", "status"), [("SIG_IGN", 1), ("SIG_DFL", -25)])
def test_a_full_disk_or_a_kill_while_writing_leaves_no_output(handler, status, name):
    script = (
        "import resource, signal, sys; from heritage.cli import main; sys.dont_write_bytecode = True;"
        f"signal.signal(signal.SIGXFSZ, signal.{handler}); resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); sys.exit(main())"
    )
    process = run_python("-c", script, "restore", "a.png", "--mask", "m.png", "--method", "telea", "-o", name)
    assert (process.returncode, len(process.stderr.splitlines())) == (status, status == 1)
    assert {path.name for path in Path().iterdir()} == {"a.png", "m.png", ".heritage"}
    assert run_restore(f"a.png --mask m.png -o {name}") == 0
    assert not list(Path(".heritage/drafts").iterdir())
