"""Quaternion conversion by SciPy, as a reference that is independent of `Pose`."""

from scipy.spatial.transform import Rotation

from reflect_depth_ros.geometry.transforms import make_transform


def from_quaternion(translation_m, quaternion_xyzw):
    """Return a (4, 4) rigid transform. The quaternion need not be normalised."""
    return make_transform(Rotation.from_quat(quaternion_xyzw).as_matrix(), translation_m)
