"""Small parts that several networks share."""

import math
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

FOCAL_BIAS = -math.log(99)  # every score starts at 0.01
IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)


def constant(values: Any, like: Tensor) -> Tensor:
    """Numbers as float32 on the device of `like`, without waiting for the work queued there."""
    numbers = torch.tensor(values, dtype=torch.float32, device="cpu")
    return numbers.to(like.device, non_blocking=like.is_cuda)


def one_hot(labels: Tensor, owners: Tensor, classes: int) -> Tensor:
    """(P, K) the class of the object that owns each place; zeros where the owner is -1 or -2."""
    own = F.pad(labels, (0, 2), value=-1)[owners]
    return (own[:, None] == torch.arange(classes, device=own.device)).float()


def normalised(images: Tensor) -> Tensor:
    """(B, 3, H, W) RGB in 0-255, by ImageNet's mean and deviation."""
    mean, std = constant((IMAGENET_MEAN, _IMAGENET_STD), images)[..., None, None]
    return (images.float() - mean) / std


def conv_gn_relu(in_width: int, width: int, kernel: int = 3, bias: bool = False) -> nn.Sequential:
    conv = nn.Conv2d(in_width, width, kernel, padding=kernel // 2, bias=bias)
    nn.init.normal_(conv.weight, std=0.01)
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    # The papers' 32 groups, except in narrow layers, whose tiny groups a CPU cannot vectorise.
    groups = math.gcd(width, 32 if width >= 128 else max(width // 16, 1))
    return nn.Sequential(conv, nn.GroupNorm(groups, width), nn.ReLU(inplace=True))


def tower(in_width: int, width: int, depth: int, bias: bool = False) -> nn.Sequential:
    blocks = (conv_gn_relu(width if i else in_width, width, bias=bias) for i in range(depth))
    return nn.Sequential(*blocks)


def conv_relu(in_width: int, width: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(in_width, width, 3, stride, padding=1)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return nn.Sequential(conv, nn.ReLU(inplace=True))


def output_conv(in_width: int, width: int, bias: float = 0.0) -> nn.Conv2d:
    conv = nn.Conv2d(in_width, width, 3, padding=1)
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.constant_(conv.bias, bias)  # type: ignore[arg-type]
    return conv


def resize(maps: Tensor, size_hw: Any) -> Tensor:
    """Bilinear. While a graph is traced, sizes are tensors, and may differ at its next use."""
    if not torch.jit.is_tracing() and tuple(maps.shape[-2:]) == tuple(size_hw):
        return maps
    return F.interpolate(maps, size_hw, mode="bilinear", align_corners=False)


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def mean_over_processes(own: Tensor) -> Tensor:
    """A sum that a loss needs of the whole batch.

    Its gradient is this process's own, since the gradients will be averaged too.
    """
    own = own.float()
    if processes() == 1:
        return own
    total = own.detach().clone()
    dist.all_reduce(total)
    return total / processes() + (own - own.detach())


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over all processes, and 0 where there is no weight at all."""
    return (values * weights).sum() / mean_over_processes(weights.sum()).clamp(min=1e-6)


def cross_entropy(logits: Tensor, labels: Tensor, void: int) -> Tensor:
    """(B, C, h, w) against (B, h, w) int64, as a mean over the pixels that are not `void`."""
    entropy = F.cross_entropy(logits.float(), labels, ignore_index=void, reduction="none")
    return weighted_mean(entropy, labels != void)


def full_precision(like: Tensor) -> torch.autocast:
    """A block without autocast, for sums over masks, which overflow or round in 16 bits."""
    return torch.autocast(like.device.type, enabled=False)
