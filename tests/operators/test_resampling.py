import numpy as np
import pytest

from support import Builder

TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
NOTHING = np.zeros(0, np.float32)
SIZES = [(12, 28), (3, 7), (14, 6), (1, 9), (6, 30), (9, 21), (26, 4)]
SCALES = [(2, 3), (0.5, 0.25), (1.7, 0.7), (0.6, 1.15), (1 / 3, 4 / 3)]


def resized(g, x, transform, **attributes):
    attributes["coordinate_transformation_mode"] = transform
    outputs = [g.op("Resize", x, NOTHING, NOTHING, [1, 2, *size], **attributes) for size in SIZES]
    return outputs + [g.op("Resize", x, NOTHING, [1.0, 1.0, *scale], **attributes) for scale in SCALES]


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_half_pixel_for_nn"])
def test_nearest(agree, transform, rounding):
    g = Builder(opset=11)
    agree(g, resized(g, g.input([1, 2, 6, 14]), transform, nearest_mode=rounding))


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "linear"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
    ],
)
@pytest.mark.parametrize("transform", [*TRANSFORMS, "half_pixel_symmetric"])
def test_filters(agree, transform, attributes):
    g = Builder(opset=19 if transform == "half_pixel_symmetric" else 18)
    agree(g, resized(g, g.input([1, 2, 6, 14]), transform, **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [7, 9, 10])
def test_old_opsets(agree, opset, mode):
    g = Builder(opset=opset)
    x, scales = g.input([1, 2, 5, 7]), [1.0, 1.0, 1.5, 0.6 if opset == 10 else 2.0]
    operands, attributes = ([x], {"scales": scales}) if opset == 7 else ([x, scales], {})
    agree(g, g.op("Resize" if opset == 10 else "Upsample", *operands, mode=mode, **attributes))


def test_trilinear(agree):
    g = Builder()
    agree(g, g.op("Resize", g.input([1, 2, 3, 4, 5]), None, None, [1, 2, 5, 3, 9], mode="linear"), kernel=True)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "image"),
    [("linear", [4, 5]), ("nearest", [4, 5]), ("cubic", [4, 5]), ("linear", [3, 2, 5]), ("linear", [1, 5])],
)
def test_grid_sample_far_outside_the_image(agree, mode, image, padding, align):
    g = Builder()
    x, grid = g.random([2, 3, *image]), g.random([2, *[5] * len(image), len(image)], scale=2)
    y = g.op("GridSample", g.feed(x), g.feed(grid), mode=mode, padding_mode=padding, align_corners=align)
    agree(g, y)


def test_an_infinite_coordinate_is_outside_the_image(agree):
    g = Builder()
    x, grid = g.random([1, 1, 2, 2]), g.feed(np.array([[[[np.inf, -1], [-1, -np.inf]]]], np.float32))
    outputs = [g.op("GridSample", x, grid, padding_mode=padding) for padding in ("zeros", "border")]
    agree(g, outputs, [np.zeros([1, 1, 1, 2], np.float32), x[:, :, :1, ::-1]])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(agree, opset, mode, ratio):
    g = Builder(opset=opset)
    regions = np.array([[1, 2, 17, 11], [0, 0, 20, 16], [-4, -5, 9, 9], [15, 12, 26, 22], [3, 3, 3.5, 3.2]], np.float32)
    operands = g.input([2, 3, 8, 10]), g.feed(regions), g.feed(np.array([0, 1, 1, 0, 1]))
    agree(
        g,
        g.op(
            "RoiAlign", *operands, mode=mode, output_height=3, output_width=2, sampling_ratio=ratio, spatial_scale=0.5
        ),
    )


def test_deformed_convolution_with_groups(agree):
    g = Builder(opset=19)
    operands = (
        g.input([2, 4, 7, 6]),
        g.weight([6, 2, 3, 2]),
        g.input([2, 24, 4, 4]),
        g.weight([6]),
        g.input([2, 12, 4, 4]),
    )
    agree(
        g, g.op("DeformConv", *operands, group=2, offset_group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 0])
    )


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(agree, mode):
    g = Builder()
    y = g.op("DepthToSpace", g.input([2, 18, 2, 4], np.float32), blocksize=3, mode=mode)
    agree(g, [y, g.op("SpaceToDepth", y, blocksize=2)])
