"""The losses of CleanerS (Wang et al. 2023).

Logits are (B, N, classes). `labels` and the boolean `mask` are (B, N).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

AUXILIARY_WEIGHT = 0.25  # of the 2D loss and of each distillation term, as in CleanerS
_LABEL_SMOOTHING = 0.2  # as in CleanerS


def compute_cross_entropy(logits: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
    """Return the mean label-smoothed cross-entropy of the elements in `mask`."""
    losses = F.cross_entropy(
        logits.flatten(0, -2),
        (labels * mask).flatten(),
        reduction="none",
        label_smoothing=_LABEL_SMOOTHING,
    )
    return _compute_masked_mean(losses, mask.flatten())


def compute_logit_distillation(
    student: Tensor, teacher: Tensor, labels: Tensor, mask: Tensor
) -> dict[str, Tensor]:
    """Return the two terms that distil the `teacher` logits into the `student` logits.

    A semantic centre is the mean logit vector of one non-empty true class. `kd_sc` is the KL
    divergence between the centres, and `kd_sa` the mean squared error between the voxels' cosine
    similarities to the centres.
    """
    classes = torch.arange(1, student.shape[2], device=labels.device)
    membership = ((labels[:, None] == classes[:, None]) & mask[:, None]).float()
    counts = membership.sum(2, keepdim=True)
    is_present = counts[..., 0] > 0

    def compute_centers_and_similarities(logits: Tensor) -> tuple[Tensor, Tensor]:
        centers = membership @ logits / counts.clamp(min=1)
        return centers.log_softmax(2), F.normalize(logits, dim=2) @ F.normalize(centers, dim=2).mT

    student_log_p, student_similarity = compute_centers_and_similarities(student)
    teacher_log_p, teacher_similarity = compute_centers_and_similarities(teacher)
    divergence = F.kl_div(student_log_p, teacher_log_p, reduction="none", log_target=True).sum(2)
    pair_mask = mask[..., None] & is_present[:, None]
    return {
        "kd_sc": _compute_masked_mean(divergence, is_present, 1).mean(),
        "kd_sa": _compute_masked_mean(
            (student_similarity - teacher_similarity).square().flatten(1), pair_mask.flatten(1), 1
        ).mean(),
    }


def _compute_masked_mean(values: Tensor, mask: Tensor, dim: int = 0) -> Tensor:
    return (values * mask).sum(dim) / mask.sum(dim).clamp(min=1)
