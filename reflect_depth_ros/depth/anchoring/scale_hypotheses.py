"""Test the scale of a depth estimate against alternative scales, with a depth sweep."""

from dataclasses import dataclass

import numpy as np

from ...geometry.warping import sample_bilinear
from ..prior import DepthPrior
from .scale_sweep import LOG_SCALES, DepthSweep

_SAME_SCALE_RADIUS = (
    0.15  # in log depth: hypotheses this close to the estimate count as the estimate
)
_MIN_ALTERNATIVE_DISTANCE = 0.3  # in log depth: optical flow may not converge over this distance
_NETWORK_STD = 0.3  # of the network's log scale, on real rooms
_NETWORK_WEIGHT = 3.0  # of that Cauchy prior: offsets the correlation of the patches' errors
_DECISIVE_MARGIN = 8.0  # log likelihood ratio: about six patches that match one hypothesis only


@dataclass(frozen=True)
class ScaleComparison:
    """The result of `compare_scales`."""

    margin: float  # log posterior ratio of the estimate to the best alternative
    best_log_scale: float  # median log ratio of the best hypothesis to the network's depth
    best_offset: float  # its log ratio to the estimate

    @property
    def is_confirmed(self) -> bool:
        """Whether the estimate is decisively better than every alternative."""
        return self.margin > _DECISIVE_MARGIN

    @property
    def is_refuted(self) -> bool:
        """Whether an alternative is decisively better than the estimate."""
        return self.margin < -_DECISIVE_MARGIN


def compare_scales(sweep: DepthSweep, prior: DepthPrior, log_depth: np.ndarray) -> ScaleComparison:
    """Score `log_depth` against all multiples of itself and of the network's depth.

    The network's shape is a candidate too, because false landmarks distort that of `log_depth`.
    The network's own scale is the prior over the hypotheses.
    """
    if not len(sweep.pixels):
        return ScaleComparison(0.0, 0.0, 0.0)
    offsets = sample_bilinear(log_depth, sweep.pixels) - sample_bilinear(
        prior.log_depth, sweep.pixels
    )
    log_scale = float(np.median(offsets))
    scores = np.maximum(sweep.score_scales(offsets - log_scale), sweep.score_scales(offsets * 0))
    scores -= _NETWORK_WEIGHT * np.log1p((LOG_SCALES / _NETWORK_STD) ** 2)
    distances = np.abs(LOG_SCALES - log_scale)
    estimate_score = scores[distances <= max(_SAME_SCALE_RADIUS, distances.min())].max()
    alternative_score = scores[distances > _MIN_ALTERNATIVE_DISTANCE].max()
    best_log_scale = float(LOG_SCALES[scores.argmax()])
    return ScaleComparison(
        float(estimate_score - alternative_score), best_log_scale, best_log_scale - log_scale
    )
