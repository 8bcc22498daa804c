import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

from riemspd import SPD, plot

PAIR = np.array([[[4.0, 1.0], [1.0, 1.0]], [[1.0, -1.0], [-1.0, 3.0]]])


def outline(patch):
    angles = np.linspace(0, 2 * np.pi, 13)
    return patch.get_patch_transform().transform(np.stack([np.cos(angles), np.sin(angles)], -1))


@pytest.mark.parametrize("unit", [1e-26, 1.0, 1e12])
def test_an_ellipse_is_one_standard_deviation_from_its_centre_and_fills_the_axes(unit):
    centers = np.array([[0.0, 1.0], [5.0, -2.0]]) * unit**0.5
    ax = plot.ellipses((unit * PAIR).astype(np.float32), centers=centers)
    for patch, matrix, center in zip(ax.patches, unit * PAIR, centers, strict=True):
        v = outline(patch) - center
        np.testing.assert_allclose((v @ np.linalg.inv(matrix) * v).sum(-1), 1, rtol=1e-5)
    assert 8 < np.ptp(ax.get_xlim()) / unit**0.5 < 9


def test_a_singular_matrix_is_a_segment():
    (patch,) = plot.ellipses([[1, 1], [1, 1]]).patches
    points = outline(patch)
    np.testing.assert_allclose(points[:, 0], points[:, 1], atol=1e-7)
    assert points.max() == pytest.approx(1)


def test_style_overrides_the_colours_and_a_label_is_listed_once():
    ax = plot.ellipses(PAIR, color="red", lw=3, label="trials")
    assert [(p.get_edgecolor(), p.get_linewidth()) for p in ax.patches] == [((1, 0, 0, 1), 3)] * 2
    assert ax.get_legend_handles_labels()[1] == ["trials"]


@pytest.mark.parametrize("metric", ["AIRM", "LCM", "BW", SPD("PEM", power=1)])
def test_the_cone_shows_the_metrics_geodesic(metric):
    (line,) = plot.cone(PAIR, geodesics=metric).lines
    x, y, z = line.get_data_3d()
    drawn = np.stack([z + x, y, y, z - x], -1).reshape(-1, 2, 2)
    expected = SPD(metric).geodesic(np.linspace(0, 1, len(x)), *PAIR)
    torch.testing.assert_close(torch.from_numpy(drawn), expected)


@pytest.mark.parametrize("unit", [1e-26, 1e-12, 1e12])
def test_the_cone_fits_its_points_in_any_unit(unit):
    ax = plot.cone(unit * PAIR)
    ax.figure.canvas.draw()
    assert 2.5 < ax.get_zlim()[1] / unit < 3


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.ellipses(np.eye(3)), r"\(count, 2, 2\).*got \(3, 3\)"),
        (lambda: plot.ellipses([np.eye(2), -np.eye(2)]), r"x\[1\] has the negative eigenvalue -1"),
        (lambda: plot.ellipses(PAIR, centers=np.zeros((3, 2))), r"centers.*got \(3, 2\)"),
        (lambda: plot.cone(PAIR[0], geodesics="LEM"), "only one"),
        (lambda: plot.cone(PAIR, geodesics="straight"), "AIRM"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not plt.get_fignums()


def test_the_cone_needs_three_dimensions():
    with pytest.raises(ValueError, match='projection="3d"'):
        plot.cone(PAIR, ax=plt.gca())
