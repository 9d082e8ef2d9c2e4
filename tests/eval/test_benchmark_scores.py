"""The scores on the benchmark suites. These tests skip without the benchmark."""

from functools import cache

import polars as pl
import pytest

from eval.cli import main

PEER_HOLE_PSNR = {"murals": 21.39, "embroidery": 19.19}
TELEA_HOLE_PSNR = {"murals": 20.70, "embroidery": 18.43}


@pytest.fixture(scope="module")
def score_suite(bench, tmp_path_factory):
    @cache
    def compute_means(suite_name, method, *options):
        output_directory = tmp_path_factory.mktemp("scores")
        assert main([str(bench / suite_name), "--methods", method, *options, "-o", str(output_directory)]) == 0
        return pl.read_csv(output_directory / "cases.csv").mean().row(0, named=True)

    return compute_means


@pytest.mark.parametrize(
    ("suite_name", "expected"),
    [("murals", "20.70 28.58 0.9003 0.23"), ("embroidery", "18.43 26.24 0.8849 0.23")],
)
def test_telea_has_its_reference_scores(suite_name, expected, score_suite):
    means = score_suite(suite_name, "telea", "--figures", "detail")
    assert "{hole_psnr:.2f} {psnr:.2f} {ssim:.4f} {detail:.2f}".format(**means) == expected


@pytest.mark.parametrize(
    ("suite_name", "margin_db"),
    [
        ("murals", 0.5),
        ("embroidery", 0.25),
        pytest.param(
            "embroidery", 0.5, marks=pytest.mark.xfail(strict=True, reason="the shipped weights lead by 0.3 dB")
        ),
    ],
)
def test_the_default_method_leads_the_best_peer(suite_name, margin_db, score_suite):
    assert score_suite(suite_name, "auto")["hole_psnr"] > PEER_HOLE_PSNR[suite_name] + margin_db


@pytest.mark.parametrize(("suite_name", "method"), [("murals", "mural"), ("embroidery", "embroidery")])
def test_a_papers_network_alone_leads_telea(suite_name, method, score_suite):
    assert score_suite(suite_name, method, "--quality", "draft")["hole_psnr"] > TELEA_HOLE_PSNR[suite_name] + 1.5
