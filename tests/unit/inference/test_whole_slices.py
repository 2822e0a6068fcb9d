"""Labelling a few slices, against labelling them all."""

import numpy as np
import pytest
import torch

from atriumseg.geometry.image import Image
from atriumseg.geometry.resampling import interpolate_slices, select_strided_slices
from atriumseg.inference.box import segment_box
from atriumseg.inference.postprocessing import remove_islands
from atriumseg.inference.predictor import Predictor
from atriumseg.inference.whole_slices import segment_whole_slices
from atriumseg.network import SliceNet


class Identity(SliceNet):
    """Takes the image for its logits, and counts the slices that it is given."""

    def __init__(self):
        super().__init__(1, 1, {})
        self.gain, self.count = torch.nn.Parameter(torch.ones(())), 0

    def forward(self, image):
        self.count += len(image)
        return self.gain * image


def make_cone_logits(seed, min_height, side):
    """They are linear along z on either side of its base, which is a labelled slice."""
    rng = np.random.default_rng(seed)
    base, height = 3 * rng.integers(7, 23), rng.uniform(min_height, 20)
    x, y, z = torch.meshgrid(*(torch.arange(n) for n in (side, side, 88)), indexing="ij")
    return height - (z - base).abs() - 2 * torch.hypot(x - 8.0, y - 7.0), height


@pytest.mark.parametrize("seed", range(8))
def test_cone_is_recovered_from_a_third_of_its_slices(seed):
    (logits, height), network = make_cone_logits(seed, 9, 16), Identity()
    found = segment_whole_slices(Image(logits, np.eye(4)), Predictor(network, "float32")).array
    assert np.array_equal(found > 0.5, logits > 0)
    assert network.count <= 2 * (height + 1) / 3 + 3 + 7


@pytest.mark.parametrize("seed", range(8))
def test_detached_component_is_not_followed(seed):
    (logits, height), network = make_cone_logits(seed, 13, 24), Identity()
    cone = logits > 0
    logits[23, 23] = 5  # a stray on every slice
    found = segment_whole_slices(Image(logits, np.eye(4)), Predictor(network, "float32")).array
    assert np.array_equal(remove_islands(found) > 0.5, cone)
    assert network.count <= 2 * (height + 1) / 3 + 3 + 7


@pytest.mark.parametrize("seed", range(8))
def test_vein_beyond_low_probability_neck_is_followed(seed):
    rng, logits = np.random.default_rng(seed), torch.full((12, 12, 88), -9.0)
    neck = 3 * rng.integers(11, 26)  # a labelled slice
    logits[2:9, 2:9, neck - rng.integers(15, 33) : neck] = 5
    logits[4, 4, neck] = -0.5
    logits[4, 4, neck + 1 : neck + 7] = 3
    found = segment_whole_slices(Image(logits, np.eye(4)), Predictor(Identity(), "float32")).array
    assert (remove_islands(found)[4, 4, neck - 3 : neck + 7] > 0.5).all()


@pytest.mark.parametrize("locator", [False, True])
def test_every_slice_keeps_a_sheet_that_skipping_loses(locator):
    """The sheet is one slice thick, and on no multiple of 2 or 3."""
    logits = torch.full((8, 8, 20), -1.0)
    logits[2:6, 2:6, 7] = 30
    field, identity = Image(logits, np.eye(4)), Predictor(Identity(), "float32")
    whole = np.zeros(3, int), np.array(logits.shape)
    for every_slice in (False, True):
        found = (
            segment_box(field, *whole, identity, every_slice)
            if locator
            else segment_whole_slices(field, identity, every_slice)
        )
        assert (found.array[2:6, 2:6, 7] > 0.5).sum() == 16 * every_slice


@pytest.mark.parametrize("step", [2, 3])
@pytest.mark.parametrize("count", [1, 2, 3, 6, 7, 8])
def test_interpolation_reproduces_linear_ramp(step, count):
    ramp = torch.randn(4, 3, 1) * torch.arange(20.0) + torch.randn(4, 3, 1)
    slices = select_strided_slices(5, 5 + count, step)
    assert len(slices) <= count / step + 2
    filled = interpolate_slices(ramp[..., slices], slices)
    torch.testing.assert_close(filled, ramp[..., 5 : 5 + count])


@pytest.mark.parametrize("depth", [1, 2, 5])
def test_a_thin_volume_is_probed(depth):
    logits = torch.full((4, 4, depth), 3.0)
    assert (
        segment_whole_slices(Image(logits, np.eye(4)), Predictor(Identity(), "float32")).array > 0.9
    ).all()
