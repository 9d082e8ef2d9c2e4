import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from heritage.networks.layers import apply_subpixel_conv, blur_box

shapes = st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 12), st.integers(1, 12))
seeds = st.integers(0, 1000)


@given(shapes, st.sampled_from([3, 5, 7]), seeds)
def test_box_blur_equals_average_pooling_without_the_padding(shape, kernel_size, seed):
    torch.manual_seed(seed)
    x = torch.randn(shape)
    expected = F.avg_pool2d(x, kernel_size, 1, kernel_size // 2, count_include_pad=False)
    torch.testing.assert_close(blur_box(x, kernel_size), expected)


@given(shapes, st.integers(1, 3), seeds)
def test_subpixel_convolution_equals_a_pixel_shuffle(shape, output_channel_count, seed):
    torch.manual_seed(seed)
    x = torch.randn(shape)
    conv = nn.Conv2d(shape[1], 4 * output_channel_count, 1)
    torch.testing.assert_close(apply_subpixel_conv(conv, x), F.pixel_shuffle(conv(x), 2))
