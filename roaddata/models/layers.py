"""Small parts that several networks share."""

import math
from collections.abc import Sequence

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

FOCAL_BIAS = -math.log(99)  # every score starts at 0.01


def conv_gn_relu(in_width: int, width: int, kernel: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(in_width, width, kernel, padding=kernel // 2, bias=False)
    nn.init.normal_(conv.weight, std=0.01)
    # The papers' 32 groups, except in narrow layers, whose tiny groups a CPU cannot vectorise.
    groups = math.gcd(width, 32 if width >= 128 else max(width // 16, 1))
    return nn.Sequential(conv, nn.GroupNorm(groups, width), nn.ReLU(inplace=True))


def tower(in_width: int, width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(conv_gn_relu(width if i else in_width, width) for i in range(depth)))


def output_conv(in_width: int, width: int, bias: float = 0.0) -> nn.Conv2d:
    conv = nn.Conv2d(in_width, width, 3, padding=1)
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.constant_(conv.bias, bias)  # type: ignore[arg-type]
    return conv


def resize(maps: Tensor, size_hw: Sequence[int]) -> Tensor:
    if tuple(maps.shape[-2:]) == tuple(size_hw):
        return maps
    return F.interpolate(maps, tuple(size_hw), mode="bilinear", align_corners=False)


def mean_over_processes(count: Tensor) -> Tensor:
    """A loss's normaliser, averaged as the gradients will be."""
    count = count.detach().float()
    if dist.is_available() and dist.is_initialized():
        count = count.clone()
        dist.all_reduce(count)
        count /= dist.get_world_size()
    return count


def full_precision(like: Tensor) -> torch.autocast:
    """A block without autocast, for sums over masks, which overflow or round in 16 bits."""
    return torch.autocast(like.device.type, enabled=False)
