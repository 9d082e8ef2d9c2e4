"""The recipes for the networks in the package, and for the attention U-Net.

docs/training.md lists their departures from the papers.

The pyramid's holes grow from stage to stage. The content of a large hole is mostly unpredictable, so its gradient is
too noisy early in training; without large holes at the end, colors drift in deep pyramids. Residual damage is added
late, because from the first step it trains the network to ignore the pixels at every boundary.
"""

from functools import partial

from heritage.training.recipes import Recipe, Stage

_make_pyramid_stage = partial(
    Stage, "pyramid", losses={"log_error": 0.05}, batch=16, max_reduction=8, validate_every=1000
)
_make_conditioned_stage = partial(
    _make_pyramid_stage, losses={"log_error": 0.05, "error_nll": 0.015}, hint_fraction=0.3
)
_make_plateau_stage = partial(
    Stage,
    steps=20_000,
    losses={"root_error": 1},
    crop_px=96,
    rim_share=0.03,
    schedule="plateau",
    validate_every=300,
    patience=2,
    stop_after=4,
)
_make_large_crop_stage = partial(
    Stage, crop_px=256, max_reduction=2, hole_scales=(0.6, 1.5), blob_probability=0.38, warmup_steps=300
)
_make_unet_stage = partial(
    _make_large_crop_stage, batch=32, hint_fraction=11 / 32, rim_share=3 / 32, ema_rate=0.002, validate_every=1000
)
_make_detector_stage = partial(
    Stage, "detector", losses={"unaided": 1, "clicked": 1}, max_reduction=2.6, recolour=False, ema_rate=0.02
)
_make_grid_stage = partial(
    _make_large_crop_stage,
    steps=3000,
    learning_rate=1.2e-3,
    batch=16,
    momentum=0.9,
    weight_decay=0.03,
    decay_start=0.3,
    final_lr_fraction=0.02,
    ema_rate=0.01,
)
_MEAN_LOSSES = {"log_mse": 1, "error_nll": 0.1}

SHIPPED = {
    "auto": Recipe(
        "pyramid",
        {
            "width": 64,
            "dilations": [1, 2, 3, 1],
            "fine_width": 32,
            "fine_dilations": [1, 2, 1, 3, 1],
            "conditioned": True,
            "active_radii": [1, 1, 2],
        },
        (
            _make_pyramid_stage(8000, learning_rate=3e-3, crop_px=48, hole_scales=(0.15, 0.55)),
            _make_pyramid_stage(18000, learning_rate=1.5e-3, crop_px=64, hole_scales=(0.2, 0.8)),
            _make_pyramid_stage(4200, learning_rate=5e-4, crop_px=96, hole_scales=(0.25, 1.2), rim_share=0.04),
            _make_pyramid_stage(
                800, learning_rate=1.5e-4, crop_px=192, hole_scales=(0.5, 3), batch=4, validate_every=200
            ),
            _make_conditioned_stage(
                17000, learning_rate=8e-4, crop_px=112, hole_scales=(0.2, 1.4), batch=10, rim_share=0.02
            ),
            _make_conditioned_stage(
                2400, learning_rate=1.5e-4, crop_px=224, hole_scales=(0.4, 3), batch=4, validate_every=200
            ),
        ),
    ),
    "unet": Recipe(
        "attention-unet",
        {},
        (
            _make_unet_stage(
                "unet-mean", 25_000, _MEAN_LOSSES, 1.2e-3, weight_decay=0.1, decay_start=0.35, final_lr_fraction=0.3
            ),
            _make_unet_stage(
                "unet-texture",
                20_000,
                _MEAN_LOSSES | {"pooled_log_mse": 0.3, "texture": 1, "adversarial": 1.5},
                4e-4,
                momentum=0.8,
                weight_decay=0.05,
                decay_start=0.45,
                final_lr_fraction=0.05,
                betas=(0.0, 0.99),
                critic_learning_rate=5e-4,
            ),
        ),
    ),
    "residual-damage": Recipe(
        "residual-damage",
        {},
        (
            _make_large_crop_stage(
                "residual-damage",
                8000,
                {"cross_entropy": 1},
                5e-3,
                batch=32,
                rim_share=5 / 8,
                momentum=0.9,
                warmup_steps=150,
            ),
        ),
    ),
    "detector": Recipe(
        "detector",
        {},
        (
            _make_detector_stage(steps=2000, learning_rate=4e-3, batch=10, crop_px=80, final_lr_fraction=0.6),
            _make_detector_stage(steps=3000, learning_rate=2.5e-3, batch=8, crop_px=96),
        ),
    ),
    "mural": Recipe(
        "mural",
        {"width": 16, "prefill": True, "anisotropic": True},
        (
            Stage("mural-edges", 3000, {"cross_entropy": 1}, 3e-3, crop_px=96),
            Stage("mural-edges", 200, {"cross_entropy": 100, "adversarial": 1, "feature_matching": 10}, 1e-4),
            Stage("mural-paint", 5000, {"root_error": 1}, 3e-3, crop_px=96),
            Stage("mural-paint", 1500, {"root_error": 1}, 1e-3, rim_share=0.05),
            _make_plateau_stage("mural-paint", learning_rate=6e-4),
            _make_grid_stage("mural-joint", losses={"grid_log_mse": 1, "cross_entropy": 20}, true_edge_share=1 / 6),
        ),
    ),
    "embroidery": Recipe(
        "embroidery",
        {"width": 16, "prefill": True, "anisotropic": True},
        (
            Stage("embroidery", 5000, {"root_error": 1}, 3e-3, crop_px=96),
            Stage("embroidery", 1500, {"root_error": 1}, 1e-3, rim_share=0.05),
            _make_plateau_stage("embroidery", learning_rate=1.2e-3),
            _make_grid_stage("embroidery", losses={"grid_log_mse": 1}),
        ),
    ),
}
