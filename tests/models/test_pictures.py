import numpy as np
import pytest

import fewstep_pictures as pictures


def test_a_grid_holds_each_image_row_by_row():
    images = np.random.default_rng(0).uniform(-1.2, 1.2, (5, 3, 4, 6)).astype(np.float32)
    sheet = np.asarray(pictures.draw(images))
    assert sheet.shape == (8, 18, 3)
    assert np.array_equal(
        sheet[4:, 6:12], np.clip(127.5 * images[4] + 128, 0, 255).astype(np.uint8).transpose(1, 2, 0)
    )


def test_a_scatter_has_y_upwards():
    rows, columns = np.nonzero(np.asarray(pictures.draw(np.float32([[2, 2]]))))
    assert rows.max() < 100
    assert columns.min() > 400


@pytest.mark.parametrize(
    "points", [[[2.5, -2.5], [-2.5, 2.5]], [[3e38, -3e38], [0, 0]], [[1e6, 5], [1e6 + 90, 7]]]
)
def test_a_scatter_shows_every_point(points):
    assert np.count_nonzero(np.asarray(pictures.draw(np.float32(points)))) == 8
