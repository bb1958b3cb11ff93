"""The blocks of the dual-path network. Maps are (B, C, H, W)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from roaddata.core.runs import Size
from roaddata.models.layers import full_precision, resize

_EXPANSION = 6
_LEAST_DEVIATION = 0.01  # or a blank photo would have its rounding and its padding blown up


def six_copies(x: Tensor) -> Tensor:
    """C channels to 6 C, a quarter of them at a time, since whole runs are quick to copy."""
    return torch.cat([quarter for quarter in x.chunk(4, dim=1) for _ in range(_EXPANSION)], dim=1)


class MGConv(nn.Module):
    """Multi-scale grouped convolution: six outputs for each of C channels, which are split 1:2:1
    for 1x3, 3x3 and 3x1 kernels.

    It runs on `six_copies` as one depthwise convolution, for which devices have fast kernels.
    """

    def __init__(self, width: int, stride: int, multiscale: bool) -> None:
        super().__init__()
        quarter, self.stride = _EXPANSION * width // 4, stride
        shapes = [(quarter, 1, 1, 3), (2 * quarter, 1, 3, 3), (quarter, 1, 3, 1)]
        self.kernels = nn.ParameterList(
            nn.init.kaiming_normal_(torch.empty(shape))
            for shape in (shapes if multiscale else [(4 * quarter, 1, 3, 3)])
        )

    def square_kernels(self) -> Tensor:
        margins = [
            ((3 - k.shape[3]) // 2,) * 2 + ((3 - k.shape[2]) // 2,) * 2 for k in self.kernels
        ]
        return torch.cat([F.pad(*pair) for pair in zip(self.kernels, margins, strict=True)])

    def forward(self, x: Tensor) -> Tensor:
        kernels = self.square_kernels()
        return F.conv2d(x, kernels, None, self.stride, 1, groups=len(kernels))

    def as_conv(self) -> nn.Conv2d:
        kernels = self.square_kernels().detach()
        conv = nn.Conv2d(len(kernels), len(kernels), 3, self.stride, 1, 1, len(kernels), False)
        conv.weight = nn.Parameter(kernels)
        return conv.eval()


class ConvNorm(nn.Module):
    """A convolution, batch norm and, unless `relu` is off, a ReLU."""

    def __init__(self, conv: nn.Conv2d | MGConv, width: int, relu: bool = True) -> None:
        super().__init__()
        self.conv, self.relu = conv, relu
        self.norm: nn.Module = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return x.relu_() if self.relu else x

    def fold(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            conv = self.conv.as_conv() if isinstance(self.conv, MGConv) else self.conv
            self.conv, self.norm = fuse_conv_bn_eval(conv, self.norm), nn.Identity()


def cbr(
    in_width: int, width: int, kernel: int = 3, stride: int = 1, relu: bool = True, groups: int = 1
) -> ConvNorm:
    conv = nn.Conv2d(in_width, width, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return ConvNorm(conv, width, relu)


def depthwise(width: int, stride: int = 1, relu: bool = True) -> ConvNorm:
    return cbr(width, width, 3, stride, relu, groups=width)


class SMM(nn.Module):
    """Gather, expand six times through MGConv, and project back, beside a shortcut."""

    def __init__(self, in_width: int, width: int, stride: int, multiscale: bool) -> None:
        super().__init__()
        wide = _EXPANSION * in_width
        self.gather = cbr(in_width, in_width)
        self.expand = ConvNorm(MGConv(in_width, stride, multiscale), wide)
        self.smooth = depthwise(wide) if stride > 1 else nn.Identity()
        self.project = cbr(wide, width, 1, relu=False)
        nn.init.zeros_(self.project.norm.weight)  # type: ignore[arg-type]
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([depthwise(in_width, 2, False), cbr(in_width, width, 1, 1, False)])

    def forward(self, x: Tensor) -> Tensor:
        wide = self.expand(six_copies(self.gather(x)))
        return self.project(self.smooth(wide)).add_(self.shortcut(x)).relu_()


class StripAttention(nn.Module):
    """Gates from the mean of the whole map and, with `strips`, of each row and each column."""

    def __init__(self, width: int, strips: bool) -> None:
        super().__init__()
        self.whole, self.strips = nn.Conv2d(width, width, 1), strips
        if strips:
            self.rows = nn.Conv2d(width, width, (3, 1), padding=(1, 0))
            self.columns = nn.Conv2d(width, width, (1, 3), padding=(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        columns = x.mean(2, keepdim=True)  # (B, C, 1, W)
        gate = self.whole(columns.mean(3, keepdim=True)).sigmoid()
        if not self.strips:
            return x * gate
        gate = gate + self.rows(x.mean(3, keepdim=True)).sigmoid()  # (B, C, H, 1)
        return torch.addcmul(x * gate, x, self.columns(columns).sigmoid())


class Aggregation(nn.Module):
    """BiSeNetV2's fusion, in which a coarse map gates a fine one at both of their sizes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fine, self.coarse = (
            nn.Sequential(depthwise(width, relu=False), nn.Conv2d(width, width, 1, bias=False))
            for _ in range(2)
        )
        self.down = nn.Sequential(cbr(width, width, 3, 2, relu=False), nn.AvgPool2d(3, 2, 1))
        self.up = cbr(width, width, relu=False)
        self.out = cbr(width, width)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        large = self.fine(fine) * resize(self.up(coarse), fine.shape[2:]).sigmoid()
        small = self.down(fine) * self.coarse(coarse).sigmoid()
        return self.out(large + resize(small, fine.shape[2:]))


class Illumination(nn.Module):
    """A gamma from each channel's mean, then a learnt contrast and brightness."""

    def __init__(self) -> None:
        super().__init__()
        self.contrast, self.brightness = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, sizes_hw: Sequence[Size]) -> Tensor:
        """RGB in 0-255. The padding is left out of the statistics."""

        def means(maps: Tensor) -> Tensor:
            own = [maps[i, :, :h, :w].mean((1, 2)) for i, (h, w) in enumerate(sizes_hw)]
            return torch.stack(own)[..., None, None]

        with full_precision(images):
            # Planes, since arithmetic over three interleaved channels is not vectorised.
            x = images.contiguous().float().div_(255).clamp_(min=1e-4)
            gamma = means(x)
            y = x.log_().mul_(gamma).exp_()
            mean = means(y)
            deviation = means(y.sub_(mean).square()).sqrt()
            gain = (1 + self.contrast(deviation)) / (deviation + 1e-5).clamp(min=_LEAST_DEVIATION)
            lit = torch.addcmul(self.brightness(mean), y, gain)
        return lit.contiguous(memory_format=torch.channels_last)
