"""Fits a plane to the table top, so that its removal is robust to sensor noise and calibration error."""

import numba
import numpy as np

SEARCH_DISTANCE = 0.04  # metres above and below the nominal height
MAX_TILT = 0.06  # radians
SAMPLE_COUNT = 384
MIN_SAMPLE_COUNT = SAMPLE_COUNT // 8
CANDIDATE_COUNT = 24
CANDIDATE_STRIDE = 7919  # a prime, which spreads the candidates' points over the sample
EXACT_FIT_RESIDUAL = 1e-5  # metres
STD_PER_MEDIAN_RESIDUAL = 1.4826  # for Gaussian noise
REFINEMENT_COUNT = 2
INLIER_STDS = 2.5
MARGIN_STDS = 4.0


@numba.njit(cache=True, nogil=True, error_model="numpy")
def fit_table(points: np.ndarray, nominal_height: float, min_margin: float) -> tuple[np.ndarray, float]:
    """Fit z = a·x + b·y + c to the largest nearly horizontal surface close to `nominal_height`.

    Args:
        points: (3, N) in the base frame, in metres.
        nominal_height: The expected height of the table top, which is the result if no table is visible.
        min_margin: The minimum margin to return, in metres.

    Returns:
        The (3,) coefficients a, b and c, and the margin about that plane which contains the table's points.
    """
    plane = np.array([0.0, 0.0, nominal_height])
    samples = points[:, :: max(1, points.shape[1] // SAMPLE_COUNT)]
    samples = samples[:, np.abs(samples[2] - nominal_height) < SEARCH_DISTANCE].astype(np.float64)
    sample_count = samples.shape[1]
    if sample_count < MIN_SAMPLE_COUNT:
        return plane, min_margin

    # Least median of squares over fixed triples is deterministic, and ignores objects that cover under half the table.
    median_residual = np.median(np.abs(compute_heights(samples, plane)))
    for trial in range(CANDIDATE_COUNT):
        triple = (trial * CANDIDATE_STRIDE + np.arange(3) * (sample_count // 3 + trial)) % sample_count
        candidate_plane = _fit_plane(samples[:, triple])
        if np.hypot(candidate_plane[0], candidate_plane[1]) < MAX_TILT:
            residuals = np.abs(compute_heights(samples, candidate_plane))
            if 2 * np.sum(residuals < median_residual) > sample_count:
                plane = candidate_plane
                median_residual = np.median(residuals)
        if median_residual < EXACT_FIT_RESIDUAL:
            return plane, min_margin

    noise_std = STD_PER_MEDIAN_RESIDUAL * median_residual
    for _ in range(REFINEMENT_COUNT):
        is_inlier = np.abs(compute_heights(samples, plane)) <= INLIER_STDS * noise_std
        refined_plane = _fit_plane(samples[:, is_inlier])
        if np.hypot(refined_plane[0], refined_plane[1]) < MAX_TILT:
            plane = refined_plane
        noise_std = STD_PER_MEDIAN_RESIDUAL * np.median(np.abs(compute_heights(samples, plane)))
    return plane, max(min_margin, MARGIN_STDS * noise_std)


@numba.njit(cache=True, nogil=True)
def compute_heights(points: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Return the (N,) heights of (3, N) points above the plane z = a·x + b·y + c."""
    a = np.float32(plane[0])
    b = np.float32(plane[1])
    c = np.float32(plane[2])
    return points[2] - (a * points[0] + b * points[1] + c)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _fit_plane(points: np.ndarray) -> np.ndarray:
    """Return the least-squares (a, b, c) for (3, N) points. The result is not finite if they are collinear."""
    mean_x = points[0].mean()
    mean_y = points[1].mean()
    mean_z = points[2].mean()
    x = points[0] - mean_x
    y = points[1] - mean_y
    z = points[2] - mean_z
    # Solve the 2 x 2 normal equations by Cramer's rule.
    xx = (x * x).sum()
    xy = (x * y).sum()
    yy = (y * y).sum()
    xz = (x * z).sum()
    yz = (y * z).sum()
    determinant = xx * yy - xy * xy
    a = (xz * yy - yz * xy) / determinant
    b = (yz * xx - xz * xy) / determinant
    return np.array([a, b, mean_z - a * mean_x - b * mean_y])
