"""The convolutional benchmarks of Rammer (Ma et al., OSDI 2020), with random weights."""

import torch
import torchvision
from torch import Tensor, nn

from models.workload import Workload, image_workload


def conv_norm(fan_in: int, fan_out: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(fan_in, fan_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(fan_out))


def classifier(channels: int) -> nn.Module:
    return nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


class ResNeXtBlock(nn.Module):
    """Each of the paths is its own pair of convolutions, not a group of one convolution."""

    def __init__(self, fan_in: int, fan_out: int, paths: int, width: int, stride: int) -> None:
        super().__init__()
        self.paths = nn.ModuleList(
            nn.Sequential(conv_norm(fan_in, width), nn.ReLU(), conv_norm(width, width, 3, stride), nn.ReLU())
            for _ in range(paths)
        )
        self.merge = conv_norm(paths * width, fan_out)
        self.shortcut = nn.Identity() if fan_in == fan_out else conv_norm(fan_in, fan_out, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.merge(torch.cat([path(x) for path in self.paths], 1)) + self.shortcut(x))


def resnext(tiny: bool) -> Workload:
    """ResNeXt-29, 16 x 64d, for CIFAR-10."""
    paths, width, depth, side = (3, 4, 1, 8) if tiny else (16, 64, 3, 32)
    layers, channels = [conv_norm(3, width, 3), nn.ReLU()], width
    for stage in range(3):
        for block in range(depth):
            stride = 2 if stage and not block else 1
            layers.append(ResNeXtBlock(channels, 4 * width << stage, paths, width << stage, stride))
            channels = 4 * width << stage
    return image_workload(nn.Sequential(*layers, classifier(channels)), side, dynamo=False)


def separable(channels: int, size: int, stride: int) -> nn.Module:
    layers = []
    for step in (stride, 1):
        depthwise = nn.Conv2d(channels, channels, size, step, size // 2, groups=channels, bias=False)
        layers += [nn.ReLU(), depthwise, conv_norm(channels, channels)]
    return nn.Sequential(*layers)


def nasnet_operation(name: str, channels: int, stride: int) -> nn.Module:
    if name.startswith("sep"):
        return separable(channels, int(name[3:]), stride)
    if name == "avg":
        return nn.AvgPool2d(3, stride, 1, count_include_pad=False)
    return nn.MaxPool2d(3, stride, 1) if name == "max" else nn.Identity()


# NASNet-A's cells (Zoph et al., 2018). A row adds two operations on earlier states, and the sum is the next state.
# State 0 is the last cell's output, and state 1 that of the cell before it.
Row = tuple[tuple[str, int], tuple[str, int]]
NORMAL: list[Row] = [
    (("sep5", 0), ("sep3", 1)),
    (("sep5", 1), ("sep3", 1)),
    (("avg", 0), ("same", 1)),
    (("avg", 1), ("avg", 1)),
    (("sep3", 0), ("same", 0)),
]
REDUCTION: list[Row] = [
    (("sep5", 0), ("sep7", 1)),
    (("max", 0), ("sep7", 1)),
    (("avg", 0), ("sep5", 1)),
    (("same", 3), ("avg", 2)),
    (("sep3", 2), ("max", 0)),
]


class NasNetCell(nn.Module):
    def __init__(self, last: int, before: int, channels: int, reduces: bool, after_reduction: bool) -> None:
        super().__init__()
        self.rows, self.first_kept = (REDUCTION, 3) if reduces else (NORMAL, 1)
        self.channels = (len(self.rows) + 2 - self.first_kept) * channels
        self.from_last = nn.Sequential(nn.ReLU(), conv_norm(last, channels))
        self.from_before = nn.Sequential(nn.ReLU(), conv_norm(before, channels, 1, 2 if after_reduction else 1))
        self.operations = nn.ModuleList(
            nn.ModuleList(nasnet_operation(name, channels, 2 if reduces and state < 2 else 1) for name, state in row)
            for row in self.rows
        )

    def forward(self, last: Tensor, before: Tensor) -> Tensor:
        states = [self.from_last(last), self.from_before(before)]
        for ((_, a), (_, b)), (left, right) in zip(self.rows, self.operations, strict=True):
            states.append(left(states[a]) + right(states[b]))
        return torch.cat(states[self.first_kept :], 1)


class NasNet(nn.Module):
    def __init__(self, repeats: int, channels: int) -> None:
        super().__init__()
        last = before = 3 * channels
        self.stem = conv_norm(3, last, 3)
        self.cells = nn.ModuleList()
        after_reduction = False
        for reduces in ([True] + [False] * repeats) * 3:
            if reduces and not self.cells:
                continue  # the first stage keeps the image's size
            channels *= 2 if reduces else 1
            self.cells.append(NasNetCell(last, before, channels, reduces, after_reduction))
            last, before, after_reduction = self.cells[-1].channels, last, reduces
        self.head = classifier(last)

    def forward(self, image: Tensor) -> Tensor:
        last = before = self.stem(image)
        for cell in self.cells:
            last, before = cell(last, before), last
        return self.head(last)


def nasnet(tiny: bool) -> Workload:
    """NASNet-A (6 @ 768) for CIFAR-10: 18 normal cells, and the 2 reduction cells between their stages."""
    return image_workload(NasNet(1, 4) if tiny else NasNet(6, 32), 8 if tiny else 32, dynamo=False)


def alexnet(tiny: bool) -> Workload:
    module = torchvision.models.alexnet()
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return image_workload(module.features if tiny else module, 63 if tiny else 224, dynamo=False)
