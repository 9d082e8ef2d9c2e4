"""`python -m eval`: scoring, reports, resumption and input errors."""

import subprocess
import sys

import numpy as np
import PIL.Image
import polars as pl
import pytest
from launching import build_launcher_arguments
from threadpoolctl import threadpool_limits

import heritage
from eval.cli import main
from eval.methods import make_unique_labels
from heritage.metrics import compute_psnr
from heritage.networks.weights import SHIPPED_DIRECTORY


def read_printed_table(capsys):
    lines = capsys.readouterr().out.splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def run_eval(*arguments):
    return main([str(argument) for argument in arguments])


def save_image(array, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(array).save(path)


def read_cases(output_directory):
    return pl.read_csv(output_directory / "cases.csv").drop("seconds")


@pytest.fixture(scope="module")
def suite(painting, tmp_path_factory):
    """A read-only suite of three images, each with a crack mask (3% coverage) and a block mask (25%)."""
    directory = tmp_path_factory.mktemp("eval") / "suite"
    crack_mask, block_mask = np.zeros((2, 64, 64), bool)
    crack_mask[30:32] = True
    block_mask[16:48, 16:48] = True
    for index in range(3):
        save_image(painting[64 * index :, 50:][:64, :64], directory / f"images/p{index}.png")
        save_image(crack_mask, directory / f"masks/p{index}-crack.png")
        save_image(block_mask, directory / f"masks/p{index}-block.png")
    return directory


@pytest.fixture(scope="module")
def telea_output(suite):
    """The output directory of an uninterrupted Telea run on `suite`."""
    output_directory = suite.with_name("telea")
    assert run_eval(suite, "--methods", "telea", "-o", output_directory) == 0
    return output_directory


def test_printed_group_means_match_the_report_files(suite, telea_output, capsys):
    assert run_eval(suite, "--methods", "telea", "--by-kind", "--by-coverage") == 0
    hole_psnr = {row["Masks"]: row["Hole PSNR"] for row in read_printed_table(capsys)}
    assert hole_psnr["0-10%"] == hole_psnr["crack"] != hole_psnr["block"] == hole_psnr["20-30%"]
    assert hole_psnr["all"] == f"{read_cases(telea_output)['hole_psnr'].mean():.2f}"
    for name in ("results.md", "results.tex", "report.html"):
        assert all(value in (telea_output / name).read_text() for value in hole_psnr.values())


def test_html_report_embeds_panels_and_plots(telea_output):
    html = (telea_output / "report.html").read_text()
    assert html.count("data:image/jpeg") == 6 * 3
    assert html.count("data:image/svg+xml") == 3 + 2  # Three metrics and two groupings.


def test_csv_headers_are_stable(telea_output):
    assert (telea_output / "cases.csv").read_text().splitlines()[0] == (
        "suite,method,case,object,kind,band,coverage,hole_psnr,psnr,hole_ssim,ssim,hole_mae,mae,detail,edge_precision,"
        "edge_recall,edgeconnect_ssim,edgeconnect_mae,edgeconnect_log_mae,seconds,in_training_data"
    )
    assert (telea_output / "summary.csv").read_text().splitlines()[0] == (
        "suite,method,grouping,group,figure,mean,low,high,cases,against,difference,difference_low,difference_high"
    )


def test_suite_name_is_resolved_under_bench(suite, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_eval(suite.name, "--bench", suite.parent, "--methods", "telea") == 0
    assert [row["Cases"] for row in read_printed_table(capsys)] == ["6"]


def test_external_results_are_composited_paired_and_escaped(suite, tmp_path):
    results_directory = tmp_path / "=<b>50%_&"
    output_directory = tmp_path / "out"
    for mask_path in suite.glob("masks/*"):
        ground_truth = np.array(PIL.Image.open(suite / f"images/{mask_path.name[:2]}.png"))
        save_image(ground_truth ^ 1, results_directory / f"{mask_path.stem.upper()}.tif")
    assert run_eval(suite, "--results", results_directory, "-o", output_directory) == 0
    telea, external = read_cases(output_directory).partition_by("method")
    assert external["method"][0] == "'=<b>50%_&"
    assert external["hole_psnr"].to_list() == pytest.approx([20 * np.log10(255)] * 6)
    assert external["mae"].to_list() == pytest.approx((external["coverage"] / 255).to_list(), abs=1e-6)
    summary = pl.read_csv(output_directory / "summary.csv").filter(group="all", figure="psnr").row(1, named=True)
    assert summary["difference"] == pytest.approx((external["psnr"] - telea["psnr"]).mean())
    assert 0 < summary["difference_low"] < summary["difference"] < summary["difference_high"]
    html = (output_directory / "report.html").read_text()
    assert "<b>50" not in html
    assert "&lt;b&gt;50" in html
    assert r"=\<b\>50%\_\&" in (output_directory / "results.md").read_text()
    assert r"=\textless{}b\textgreater{}50\%\_\&" in (output_directory / "results.tex").read_text()

    # A modified result file must miss the score cache.
    save_image(np.zeros((64, 64), np.uint8), results_directory / "P0-BLOCK.tif")
    assert run_eval(suite, "--results", results_directory, "-o", output_directory) == 0
    assert (read_cases(output_directory).filter(pl.col("method") != "telea")["hole_psnr"] < 20).sum() == 1


def test_interrupted_run_resumes_from_the_score_cache(suite, telea_output, tmp_path, monkeypatch):
    original_restore = heritage.restore
    call_count = 0

    def interrupt_sixth_call(image, mask, *arguments, **options):
        nonlocal call_count
        assert not image[mask].any()
        call_count += 1
        if call_count == 6:  # After the warm-up call and four cases.
            raise KeyboardInterrupt
        return original_restore(image, mask, *arguments, **options)

    monkeypatch.setattr(heritage, "restore", interrupt_sixth_call)
    assert run_eval(suite, "--methods", "telea", "-o", tmp_path) == 130
    (cache_path,) = tmp_path.glob(".heritage/scores/*")
    cache_path.write_bytes(cache_path.read_bytes()[:-9])  # Truncates the fourth entry.
    assert run_eval(suite, "--methods", "telea", "-o", tmp_path) == 0
    assert call_count == 6 + 1 + 3
    assert read_cases(tmp_path).equals(read_cases(telea_output))


def test_two_processes_match_one_process(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # As the launcher sets it. The thread count affects rounding.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    arguments = [suite, "--methods", "mural", "telea", "-o"]
    with threadpool_limits(1):
        assert run_eval(*arguments, tmp_path / "one") == 0
    command = [sys.executable, "-m", *build_launcher_arguments(), "eval", *arguments, tmp_path / "two"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("| telea") == 1
    assert [len(path.read_text().splitlines()) for path in tmp_path.glob("two/.heritage/scores/*")] == [6, 6]
    expected = read_cases(tmp_path / "one")["case", "hole_psnr"]
    assert read_cases(tmp_path / "two")["case", "hole_psnr"].equals(expected)


def test_weights_option_scores_the_output_of_restore(suite, tmp_path, capsys):
    assert run_eval(suite, "--weights", SHIPPED_DIRECTORY / "mural", "--against", "weights/mural", "-o", tmp_path) == 0
    assert "Each method minus weights/mural" in capsys.readouterr().out
    restored = heritage.restore(suite / "images/p0.png", suite / "masks/p0-block.png", "mural")
    expected = compute_psnr(np.array(PIL.Image.open(suite / "images/p0.png")), restored.image)
    assert read_cases(tmp_path).filter(method="weights/mural", case="p0-block")["psnr"][0] == pytest.approx(expected)


def test_labels_are_the_shortest_unique_path_suffixes():
    assert make_unique_labels(["a/x/best", "a/y/best", "z"]) == ["x/best", "y/best", "z"]


def test_sampled_masks_are_determined_by_the_seed(suite, tmp_path):
    def evaluate_seed(seed, output_name):
        options = ["--masks", "block", "wormhole+crease", "--coverage", 20, 20, "--cases", 4, "--seed", seed]
        assert run_eval(suite / "images", "--methods", "telea", *options, "-o", tmp_path / output_name) == 0
        return read_cases(tmp_path / output_name)

    cases = evaluate_seed(0, "first")
    assert evaluate_seed(0, "repeat").equals(cases)
    assert not evaluate_seed(1, "other")["psnr"].equals(cases["psnr"])
    assert cases["kind"].to_list() == ["block", "wormhole+crease"] * 2
    assert cases["coverage"].to_list() == pytest.approx([0.2] * 4, abs=0.01)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("nowhere", "nowhere is not a suite"),
        ("suite --results suite/images", "no result for p0-block"),
        ("suite --methods telea --against auto", "not being scored"),
        ("suite --weights suite/none", "no weights"),
        ("suite --masks moth", "'moth'"),
        ("suite --masks block --coverage 0.1 0.3", "got 0.1 0.3"),
        ("suite -o .", "results.md was not written by Heritage"),
        ("reproduce mural --data suite --rows lama", "no recipe 'lama'"),
        ("reproduce mural", "--data"),
        ("tiles suite --tile 16 -o out", "too small"),
    ],
)
def test_invalid_input_prints_one_error_line(command, message, suite, capsys, monkeypatch):
    monkeypatch.chdir(suite.parent)
    (suite.parent / "results.md").write_text("user file")
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_help_does_not_import_torch():
    code = """
import contextlib, sys, datasets_scripts.cli, eval.cli
for subcommand in ([], ["reproduce"], ["tiles"], ["reassemble"], ["speed"]):
    with contextlib.suppress(SystemExit):
        eval.cli.main([*subcommand, "--help"])
assert "torch" not in sys.modules
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).count("usage:") == 5
