"""The built-in face: an average head from facial proportions, and functions that deform it.

The origin is at eye level in the plane of the ears, the cheekbones are 1 apart (about 14 cm), and
the face points along -z. Left and right are the image's. The deformations are functions of
position, so they apply to any mesh in these model coordinates.
"""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import expit

from orthofuse.tracking.face.geometry import Array

# Landmark coordinates, in face widths.
EYE_X, BROW_Y, NOSE_TIP_Y, NOSTRIL_Y = 0.222, -0.15, 0.22, 0.285
MOUTH_X, MOUTH_Y, CHIN_Y = 0.18, 0.465, 0.8

# Horizontal sections of the head, in face widths: y, half width, z at the front, z at the sides.
_SECTIONS = np.array(
    [
        [-0.62, 0.33, -0.27, 0.10],
        [-0.45, 0.44, -0.42, 0.06],
        [-0.16, 0.49, -0.50, 0.02],
        [0.05, 0.50, -0.48, 0.00],
        [0.28, 0.47, -0.50, -0.02],
        [0.48, 0.42, -0.51, -0.06],
        [0.62, 0.34, -0.48, -0.13],
        [0.73, 0.23, -0.47, -0.23],
        [0.785, 0.13, -0.42, -0.29],
        [CHIN_Y, 0.02, -0.33, -0.31],
    ]
)

# Regions that vary between people, in face widths: centre (x, y), radii (x, y), standard deviation.
_REGIONS = {
    "head": (0.0, 0.1, 2.0, 2.0, 0.015),
    "forehead": (0.0, -0.42, 0.45, 0.2, 0.02),
    "temples": (0.46, -0.15, 0.16, 0.22, 0.02),
    "brows": (0.22, BROW_Y, 0.2, 0.07, 0.018),
    "brow_ends": (0.38, BROW_Y, 0.1, 0.08, 0.01),
    "eyes": (EYE_X, 0.0, 0.15, 0.09, 0.012),
    "nose_bridge": (0.0, 0.04, 0.08, 0.12, 0.012),
    "nose": (0.0, 0.22, 0.14, 0.14, 0.02),
    "nose_wings": (0.1, 0.27, 0.06, 0.06, 0.008),
    "cheekbones": (0.38, 0.14, 0.16, 0.14, 0.018),
    "cheeks": (0.3, 0.38, 0.15, 0.16, 0.018),
    "mouth": (0.0, MOUTH_Y, 0.25, 0.13, 0.018),
    "mouth_corners": (MOUTH_X, MOUTH_Y, 0.08, 0.08, 0.01),
    "jaw": (0.4, 0.55, 0.18, 0.22, 0.025),
    "chin": (0.0, 0.76, 0.22, 0.14, 0.022),
    "lower_face": (0.0, 0.65, 0.7, 0.4, 0.025),
}


def _evaluate_bump(x: Array, y: Array, cx: float, cy: float, rx: float, ry: float) -> Array:
    """Evaluate a Gaussian of height 1, centre (cx, cy) and radii (rx, ry), mirrored in x = 0."""
    return np.asarray(np.exp(-(((np.abs(x) - cx) / rx) ** 2) - ((y - cy) / ry) ** 2))


def create_average_mesh() -> tuple[Array, Array]:
    """Return the (n, 3) vertices and (m, 3) triangles, from hairline to chin and ear to ear."""
    # Two rows lie just above and below the lip line, so that the mouth opens there.
    rows = np.concatenate(
        [
            np.linspace(-0.62, -0.25, 6),
            np.linspace(-0.2, MOUTH_Y - 0.006, 21),
            np.linspace(MOUTH_Y + 0.006, 0.76, 9),
            [0.785, CHIN_Y],
        ]
    )
    columns = np.linspace(-1, 1, 39)
    azimuth = np.radians(110) * (0.55 * columns + 0.45 * columns**3)
    sections = PchipInterpolator(_SECTIONS[:, 0], _SECTIONS[:, 1:])(rows)
    half_width, front_z, side_z = sections.T[..., None]
    x = half_width * np.sin(azimuth)
    y = np.broadcast_to(rows[:, None], x.shape)
    z = side_z + (front_z - side_z) * np.cos(azimuth) - _compute_relief(x, y)

    index = np.arange(x.size).reshape(x.shape)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    triangles = np.stack([a, c, b, a, d, c], axis=-1).reshape(-1, 3)
    return np.stack([x, y, z], axis=-1).reshape(-1, 3), triangles


def _compute_relief(x: Array, y: Array) -> Array:
    """Return the protrusion of the nose, lips, brows and cheeks, in face widths."""
    ridge = np.interp(y, [-0.08, 0.0, 0.18, 0.23, 0.275, 0.33], [0, 0.025, 0.15, 0.155, 0.11, 0])
    nose = ridge * np.exp(-((x / np.interp(y, [0, 0.28], [0.055, 0.095])) ** 2))
    return np.asarray(
        nose
        + 0.03 * _evaluate_bump(x, y, 0.1, 0.27, 0.045, 0.045)
        - 0.045 * _evaluate_bump(x, y, 0.17, 0.0, 0.13, 0.075)
        + 0.02 * _evaluate_bump(x, y, 0.27, BROW_Y, 0.16, 0.06)
        + 0.025 * _evaluate_bump(x, y, 0.32, 0.16, 0.14, 0.12)
        + 0.045 * _evaluate_bump(x, y, 0.0, MOUTH_Y - 0.01, 0.15, 0.085)
        + 0.02 * _evaluate_bump(x, y, 0.0, 0.71, 0.13, 0.06)
    )


def create_expression_modes(vertices: Array) -> dict[str, Array]:
    """Return the (n, 3) displacement of `vertices` by each expression at full strength."""
    x, y, z = vertices.T
    zero, outward, front = np.zeros_like(x), np.tanh(x / 0.1), expit(-(z + 0.15) / 0.05)
    brows = (
        front * _evaluate_bump(x, y, 0.22, BROW_Y - 0.05, 0.26, 0.17) * expit(-(y + 0.06) / 0.02)
    )
    inner_brows = front * _evaluate_bump(x, y, 0.11, BROW_Y, 0.15, 0.085)
    corners = front * _evaluate_bump(x, y, MOUTH_X + 0.02, MOUTH_Y - 0.02, 0.14, 0.13)
    lips = front * _evaluate_bump(x, y, 0.0, MOUTH_Y, 0.24, 0.11)
    # The jaw rotates about an axis near the ears. The transition is sharp at the lips only.
    transition_width = 0.002 + 0.09 * expit((np.abs(x) - MOUTH_X) / 0.025)
    jaw = 0.24 * expit((y - MOUTH_Y) / transition_width)
    fields = {
        "left_brow_raise": (zero, -0.07 * brows * expit(-x / 0.04), zero),
        "right_brow_raise": (zero, -0.07 * brows * expit(x / 0.04), zero),
        "frown": (-0.03 * inner_brows * outward, 0.04 * inner_brows, zero),
        "smile": (0.06 * corners * outward, -0.05 * corners, 0.04 * corners),
        "mouth_open": (zero, jaw * (0.05 - z), jaw * (y - 0.15)),
        "pucker": (-0.45 * lips * x, zero, -0.05 * lips),
    }
    return {name: np.column_stack(field) for name, field in fields.items()}


def create_shape_modes(vertices: Array) -> dict[str, Array]:
    """Return the (n, 3) displacement of `vertices` per standard deviation of 80 shape modes."""
    x, y, z = vertices.T
    zero = np.zeros_like(x)
    modes: dict[str, Array] = {}
    for region, (cx, cy, rx, ry, std) in _REGIONS.items():
        weight = std * _evaluate_bump(x, y, cx, cy, rx, ry)
        side = np.tanh(x / (cx / 2 or min(rx, 0.5)))
        fields = {
            "width": (weight * side, zero, zero),
            "drop": (zero, weight, zero),
            "height": (zero, weight * (y - cy) / min(ry, 0.5), zero),
            "depth": (zero, zero, 3 * weight * np.minimum(z, 0)),
            "skew": (0.3 * weight, 0.3 * weight * side, 0.5 * weight * side),
        }
        modes |= {f"{region}_{name}": np.column_stack(field) for name, field in fields.items()}
    return modes


def _compute_brow_y(x: Array) -> Array:
    """Return the y coordinate of the eyebrow's centre line."""
    return np.asarray(BROW_Y - 0.015 + 1.3 * (np.abs(x) - 0.25) ** 2)


def compute_albedo(x: Array, y: Array) -> Array:
    """Return the reflectance at (x, y): 1 on skin, less on the brows, eyes, nostrils and lips."""
    brow_mask = expit((0.15 - np.abs(np.abs(x) - 0.24)) / 0.015)
    absorptions = (
        0.55 * brow_mask * np.exp(-(((y - _compute_brow_y(x)) / 0.03) ** 2)),
        0.25 * _evaluate_bump(x, y, EYE_X - 0.02, -0.02, 0.15, 0.08),
        0.5 * _evaluate_bump(x, y, EYE_X, -0.012, 0.1, 0.025),
        0.7 * _evaluate_bump(x, y, EYE_X, 0.0, 0.042, 0.036),
        0.55 * _evaluate_bump(x, y, 0.06, NOSTRIL_Y, 0.04, 0.02),
        0.2 * _evaluate_bump(x, y, 0.0, NOSTRIL_Y + 0.01, 0.13, 0.035),
        0.3 * _evaluate_bump(x, y, 0.0, MOUTH_Y, 0.16, 0.055),
        0.75 * expit((MOUTH_X - np.abs(x)) / 0.012) * np.exp(-(((y - MOUTH_Y) / 0.014) ** 2)),
        0.15 * _evaluate_bump(x, y, 0.0, MOUTH_Y + 0.11, 0.11, 0.03),
    )
    return np.asarray(np.prod([1 - absorption for absorption in absorptions], axis=0))


def compute_glasses_transmittance(x: Array, y: Array) -> Array:
    """Return the transmittance at (x, y) of glasses with dark rims and lenses of 50 by 33 mm."""
    lens = (((np.abs(x) - 0.235) / 0.18) ** 4 + ((y - 0.025) / 0.115) ** 4) ** 0.25
    rims = np.exp(-(((lens - 1) / 0.13) ** 2))
    return np.asarray(1 - 0.5 * np.maximum(rims, _evaluate_bump(x, y, 0.0, -0.04, 0.07, 0.018)))


def _create_mirrored_pair(name: str, x: float, y: float) -> dict[str, tuple[float, float]]:
    return {f"left_{name}": (-x, y), f"right_{name}": (x, y)}


#: The (x, y) model coordinates of the features, in face widths.
FEATURES = {
    **_create_mirrored_pair("outer_brow", 0.33, BROW_Y),
    **_create_mirrored_pair("inner_brow", 0.12, BROW_Y),
    **_create_mirrored_pair("outer_eye", 0.315, 0.0),
    **_create_mirrored_pair("inner_eye", 0.125, 0.0),
    **_create_mirrored_pair("cheek", 0.27, 0.15),
    **_create_mirrored_pair("nose_wing", 0.12, 0.28),
    **_create_mirrored_pair("mouth_corner", MOUTH_X, MOUTH_Y),
    **_create_mirrored_pair("jowl", 0.27, 0.38),
    "nose_bridge": (0.0, 0.06),
    "nose_tip": (0.0, NOSE_TIP_Y),
    "upper_lip": (0.0, MOUTH_Y - 0.06),
    "lower_lip": (0.0, MOUTH_Y + 0.07),
    "chin": (0.0, 0.68),
}


def create_crease_lines() -> list[Array]:
    """Return the dark lines of the brows, eyes and lips, each as (n, 2) model coordinates."""
    brow_x = np.linspace(0.14, 0.34, 4)
    brow = np.column_stack([brow_x, _compute_brow_y(brow_x)])
    eye = np.column_stack([EYE_X + np.linspace(-0.05, 0.05, 3), np.full(3, -0.008)])
    lips = np.column_stack([np.linspace(-0.13, 0.13, 6), np.full(6, MOUTH_Y)])
    return [brow * [-1, 1], brow, eye * [-1, 1], eye, lips]
