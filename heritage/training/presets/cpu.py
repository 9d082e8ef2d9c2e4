"""The shipped recipes at a size that a CPU can train. These are the default on a machine without a GPU."""

from dataclasses import replace

from heritage.training.presets.shipped import SHIPPED
from heritage.training.recipes import Recipe, Stage


def _resize_stage(stage: Stage, steps: int, batch: int, crop_px: int, learning_rate: float) -> Stage:
    """Return `stage` with smaller crops and batches. Its holes shrink with the crop."""
    low, high = (scale * crop_px / stage.crop_px for scale in stage.hole_scales)
    return replace(
        stage,
        steps=steps,
        batch=batch,
        crop_px=crop_px,
        learning_rate=learning_rate,
        hole_scales=(low, high),
        warmup_steps=Stage.warmup_steps,
        validate_every=200,
    )


def _resize_last_stage(recipe: Recipe, steps: int, batch: int, crop_px: int, learning_rate: float) -> Recipe:
    last_stage = _resize_stage(recipe.stages[-1], steps, batch, crop_px, learning_rate)
    return replace(recipe, stages=(*recipe.stages[:-1], last_stage))


_MEAN_STAGE = SHIPPED["unet"].stages[0]

CPU = {
    # Without the adversarial stage: VGG16 and the discriminator cost several times what the network does.
    "unet": replace(
        SHIPPED["unet"],
        stages=(
            _resize_stage(_MEAN_STAGE, 8000, 16, 64, 1.2e-3),
            replace(_resize_stage(_MEAN_STAGE, 600, 4, 160, 1e-4), decay_start=0, final_lr_fraction=0, ema_rate=0.01),
        ),
    ),
    "residual-damage": _resize_last_stage(SHIPPED["residual-damage"], 4000, 16, 96, 5e-3),
    "mural": _resize_last_stage(SHIPPED["mural"], 600, 8, 128, 4e-4),
    "embroidery": _resize_last_stage(SHIPPED["embroidery"], 600, 8, 128, 4e-4),
}
