"""Dense correction of a depth prior from sparse residuals, and the confidence of the result."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.linalg.lapack import sposv

from ...geometry.warping import sample_bilinear
from ..prior import DepthPrior

NETWORK_SCALE_STD = 0.15  # of a network's log scale, from view to view
CONFIDENCE_TOLERANCE = 0.1  # confidence is the probability of a relative error below this value

# The regression. Standard deviations are of log depth.
_SCALE_PRIOR_STD = 0.3  # of the kernel's constant term, which corrects the scale
_MODEL_ERROR_STD = 0.05  # added to each residual: error that the kernel cannot represent
_PREVIOUS_SCALE_WEIGHT = 4  # residuals that the previous scale counts as, in the prior mean
_OUTLIER_SIGMAS = 2.0  # a residual with this fit error has half the weight
_REWEIGHTING_COUNT = 3  # iterations, each with one Cholesky factorisation
_DISTANCE_FACTOR = 0.8  # on the affinity: real errors are smoother than those on rendered images
_MAX_RESIDUAL_COUNT = 360  # the most certain ones; the factorisation's cost is cubic
_MAX_COARSE_RESIDUAL_COUNT = 240  # enough for an initial estimate; the floor alone gives up to 200
_BLOCK_SIZE = 32768  # kernel values computed at once: two such arrays fit in the L2 cache

# The terms of the variance of log depth, fitted to measured errors. A pixel's support is the sum
# of the residuals' inverse variances, each weighted by the squared kernel.
_PREDICTED_VARIANCE_GAIN = 3.0  # on the variance that the network predicts
_HALVING_RESIDUAL_COUNT = 10  # residuals that halve the variance of the network's scale
_HALVING_SUPPORT = 350.0  # halves the prior variance
_FIT_ERROR_GAIN = 2.5  # on the mean squared fit error of nearby residuals
_FIT_ERROR_PRIOR_SUPPORT = 30  # draws that mean towards 0 where the support is low
_DISCONTINUITY_GAIN = 0.3  # on the squared range of log depth in a 3x3 neighbourhood
_CURVATURE_GAIN = 4.0  # on the squared relative distance from the local plane
_MIN_STD = 0.015  # of any pixel


@dataclass(frozen=True)
class DepthResiduals:
    """Measured log depth minus the prior's, at N pixels. `+` concatenates two sets."""

    pixels: np.ndarray  # (N, 2)
    values: np.ndarray  # (N,)
    variance: np.ndarray  # (N,)

    @classmethod
    def create_empty(cls) -> "DepthResiduals":
        """Return a set with no residuals."""
        return cls(np.empty((0, 2)), np.empty(0), np.empty(0))

    def compute_points_m(self, prior: DepthPrior) -> np.ndarray:
        """Return the measured (N, 3) points in the camera's frame."""
        depth_m = np.exp(sample_bilinear(prior.log_depth, self.pixels) + self.values)
        return sample_bilinear(prior.camera.rays(), self.pixels) * depth_m[:, None]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: np.ndarray) -> "DepthResiduals":
        return DepthResiduals(self.pixels[index], self.values[index], self.variance[index])

    def __add__(self, other: "DepthResiduals") -> "DepthResiduals":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return DepthResiduals(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class DepthCorrection:
    """The result of `correct_depth`."""

    log_depth: np.ndarray  # (H, W) corrected
    log_scale: float  # median of the correction
    variance: np.ndarray  # (h, w) of log depth, at a coarse resolution
    coverage: float = 0.0  # fraction of the image whose depth the residuals constrain


def correct_depth(
    prior: DepthPrior, residuals: DepthResiduals, previous_log_scale: float, is_coarse: bool = False
) -> DepthCorrection:
    """Interpolate `residuals` by robust Gaussian process regression, and add them to `prior`.

    The kernel is Matérn 3/2 on the affinity's embedding, plus a constant: see Rasmussen and
    Williams, "Gaussian Processes for Machine Learning" (2006), chapters 2 and 4. Without residuals,
    the correction is `previous_log_scale`. `is_coarse` approximates it at a third of the cost.
    """
    affinity = prior.affinity[:, 1::2, 1::2] if is_coarse else prior.affinity
    max_count = _MAX_COARSE_RESIDUAL_COUNT if is_coarse else _MAX_RESIDUAL_COUNT
    queries = affinity.reshape(len(affinity), -1).T
    query_std, shape = queries[:, 0], affinity.shape[1:]
    if not len(residuals):
        log_depth = prior.log_depth + np.float32(previous_log_scale)
        variance = _compute_prior_variance(query_std, 0).reshape(shape)
        return DepthCorrection(log_depth, previous_log_scale, variance)

    residuals = residuals[np.argsort(residuals.variance)[:max_count]]
    samples = prior.sample_affinity(residuals.pixels)
    sample_std, embedding = samples[:, 0], samples[:, 1:]
    gram = _evaluate_kernel(*_compute_distance_factors(embedding, embedding))
    gram = gram * np.outer(sample_std, sample_std) + np.float32(_SCALE_PRIOR_STD**2)
    pseudo_residuals = [previous_log_scale] * _PREVIOUS_SCALE_WEIGHT
    prior_mean = float(np.median(np.append(residuals.values, pseudo_residuals)))
    targets = (residuals.values - prior_mean).astype(np.float32)
    weights, noise, fit_errors = _solve_robust_weights(gram, targets, residuals.variance)

    # This approximates the posterior variance. The exact one costs more than all the rest, and
    # does not depend on the fit errors.
    local_correction, support, squared_fit_errors = _compute_kernel_sums(
        queries[:, 1:],
        embedding,
        weights * sample_std,
        np.column_stack([1 / noise, fit_errors**2 / noise]),
    )
    field = query_std * local_correction + _SCALE_PRIOR_STD**2 * weights.sum() + prior_mean
    variance = _compute_prior_variance(query_std, len(targets)) / (1 + support / _HALVING_SUPPORT)
    variance += _FIT_ERROR_GAIN * squared_fit_errors / (support + _FIT_ERROR_PRIOR_SUPPORT)
    size = (prior.camera.width, prior.camera.height)
    log_depth = prior.log_depth + cv2.resize(field.reshape(shape).astype(np.float32), size)
    coverage = float(np.mean(support / (support + _HALVING_SUPPORT)))
    return DepthCorrection(log_depth, float(np.median(field)), variance.reshape(shape), coverage)


def compute_confidence(correction: DepthCorrection, scale_variance: float) -> np.ndarray:
    """Return the (H, W) probability of a relative error below `CONFIDENCE_TOLERANCE`.

    Variance is added at creases, and at discontinuities, where a pixel may belong to either side.
    Errors are modelled by a Laplace distribution, which fits them better than a Gaussian.
    """
    log_depth = cv2.resize(correction.log_depth, None, fx=0.5, fy=0.5)
    kernel = np.ones((3, 3), np.uint8)
    discontinuity = cv2.morphologyEx(log_depth, cv2.MORPH_GRADIENT, kernel)
    inverse_depth = cv2.exp(-log_depth)  # linear across a plane
    curvature = cv2.dilate(np.abs(cv2.blur(inverse_depth, (5, 5)) / inverse_depth - 1), kernel)
    variance: np.ndarray = cv2.resize(correction.variance.astype(np.float32), log_depth.shape[::-1])
    variance += (
        _DISCONTINUITY_GAIN * discontinuity**2
        + _CURVATURE_GAIN * curvature**2
        + np.float32(scale_variance / 2 + _MIN_STD**2)
    )
    probability = 1 - np.exp(-CONFIDENCE_TOLERANCE * np.sqrt(2 / variance))
    return cv2.resize(probability, correction.log_depth.shape[::-1])


def _solve_robust_weights(
    gram: np.ndarray, targets: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N,) kernel weights, noise variances and fit errors, with Cauchy reweighting."""
    inlier_noise = (variance + _MODEL_ERROR_STD**2).astype(np.float32)
    noise = inlier_noise * (1 + (targets / _SCALE_PRIOR_STD) ** 2)
    for _ in range(_REWEIGHTING_COUNT):
        system = gram.copy()
        system.flat[:: len(noise) + 1] += noise
        # LAPACK directly, on the symmetric transpose: SciPy's wrappers copy, and double the cost.
        _, weights, status = sposv(system.T, targets, lower=True, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError(
                f"The covariance of the depth residuals is not positive definite: sposv returned "
                f"{status}."
            )
        fit_errors = weights * noise
        noise = inlier_noise + (fit_errors / _OUTLIER_SIGMAS) ** 2
    return weights, noise, fit_errors


def _compute_distance_factors(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two matrices whose product is the squared distance between rows of `a` and `b`."""
    a, b = a * _DISTANCE_FACTOR, b * _DISTANCE_FACTOR
    ones_a, ones_b = np.ones((len(a), 1), a.dtype), np.ones((len(b), 1), b.dtype)
    left = np.hstack([a, np.square(a).sum(axis=1, keepdims=True) + 1e-3, ones_a])
    right = np.hstack([-2 * b, ones_b, np.square(b).sum(axis=1, keepdims=True)])
    return left, np.ascontiguousarray(right.T)


def _evaluate_kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the Matérn 3/2 kernel of two distance factors, as in training. In place for speed."""
    r = left @ right
    cv2.sqrt(np.abs(r, out=r), r)
    decay = np.negative(r)
    r += 1
    return np.multiply(r, cv2.exp(decay, decay), out=r)


def _compute_kernel_sums(
    queries: np.ndarray, samples: np.ndarray, weights: np.ndarray, square_weights: np.ndarray
) -> np.ndarray:
    """Return (3, Q): the kernel times (N,) `weights`, and its square times (N, 2) others."""
    left, right = _compute_distance_factors(queries, samples)
    sums = np.empty((len(queries), 3), np.float32)
    row_count = _BLOCK_SIZE // len(samples)
    for start in range(0, len(queries), row_count):
        rows = slice(start, start + row_count)
        kernel = _evaluate_kernel(left[rows], right)
        sums[rows, 0] = kernel @ weights
        sums[rows, 1:] = np.square(kernel, out=kernel) @ square_weights
    return sums.T


def _compute_prior_variance(predicted_std: np.ndarray, residual_count: int) -> np.ndarray:
    """Return the variance of log depth far from any residual."""
    scale_variance = NETWORK_SCALE_STD**2 / (1 + residual_count / _HALVING_RESIDUAL_COUNT)
    return _PREDICTED_VARIANCE_GAIN * predicted_std**2 + scale_variance
