"""The last training run of the shipped `mural` and `embroidery` weights: knowledge distillation from `auto`.

python -m heritage train mural-distilled --add examples/distillation.py --from mural --data PHOTOS --minutes 45

Most of a hole's error is unpredictable, so the gradient toward the target is mostly noise. The teacher's fill estimates
the same conditional mean without that noise, which suits the small batches of a CPU.
"""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from heritage.networks.losses import MSE_FLOOR, compute_hole_mse
from heritage.networks.weights import SHIPPED_DIRECTORY, load_network
from heritage.training.objectives.base import Objective, Terms
from heritage.training.objectives.mural import MuralPaintObjective
from heritage.training.presets.shipped import SHIPPED
from heritage.training.recipes import Recipe, Stage
from heritage.training.samples import Sample


@cache
def load_teacher(device: torch.device) -> nn.Module:
    """Return the frozen `auto` network on `device`."""
    return load_network(SHIPPED_DIRECTORY / "auto").requires_grad_(False).to(device)


class DistillationObjective(Objective):
    """Adds "distillation", the hole MSE against the teacher's fill.

    Each sample is divided by its MSE against the target, as in the gradient of a log MSE. The weights of this term and
    of "grid_log_mse" are therefore the proportions in which the teacher's fill and the target are blended.
    """

    def terms(self, output: Tensor, batch: Sample, vgg: Any) -> Terms:
        def compute_distillation_loss() -> Tensor:
            teacher_fill = load_teacher(output.device)(batch.truth, batch.mask)
            target_mse = compute_hole_mse(output.detach(), batch.truth, batch.mask)
            return (compute_hole_mse(output, teacher_fill, batch.mask) / (target_mse + MSE_FLOOR)).mean()

        return super().terms(output, batch, vgg) | {"distillation": compute_distillation_loss}


class MuralDistillationObjective(DistillationObjective, MuralPaintObjective):
    """Trains only the paint generator."""


_make_stage = partial(
    Stage,
    steps=2000,
    losses={"grid_log_mse": 0.25, "distillation": 0.75},
    learning_rate=1.5e-3,
    batch=6,
    validate_every=300,
    hole_scales=(0.5, 1.3),
    true_edge_share=1 / 6,
    warmup_steps=30,
    decay_start=0.3,
    final_lr_fraction=0.05,
    momentum=0.9,
    ema_rate=0.01,
    blob_probability=0.1,
)

OBJECTIVES = {"mural-distilled": MuralDistillationObjective, "embroidery-distilled": DistillationObjective}
RECIPES = {
    f"{name}-distilled": {"shipped": Recipe(name, SHIPPED[name].settings, (_make_stage(f"{name}-distilled"),))}
    for name in ("mural", "embroidery")
}
