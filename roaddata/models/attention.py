"""The attention modules of the Joint attention and SOLOA papers."""

import torch
from torch import Tensor, nn


class ChannelGate(nn.Module):
    """(B, C, H, W) to a (B, C, 1, 1) gate, from each channel's mean and maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(width // 16, 1)
        self.mlp = nn.Sequential(
            nn.Linear(width, inner, bias=False), nn.ReLU(), nn.Linear(inner, width, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))).sigmoid()[..., None, None]


class SpatialGate(nn.Module):
    """(B, C, H, W) to a (B, 1, H, W) gate, from each pixel's mean and maximum."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.stack((x.mean(1), x.amax(1)), dim=1)).sigmoid()


class JointAttention(nn.Module):
    """The channel gate, then the spatial gate. Without residuals this is CBAM."""

    def __init__(self, width: int, kind: str, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.gates = nn.ModuleList()
        if kind in ("channel", "joint"):
            self.gates.append(ChannelGate(width))
        if kind in ("spatial", "joint"):
            self.gates.append(SpatialGate())

    def forward(self, x: Tensor) -> Tensor:
        for gate in self.gates:
            x = x * (gate(x) + float(self.residual))
        return x


class CategoryAttention(nn.Module):
    """Self-attention over the S x S category feature: (B, C, S, S) to (B, out_width, S, S).

    The output starts at zero, so that SOLOA begins as its baseline.
    """

    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(width, 64, 1)
        self.key = nn.Conv2d(width, 64, 1)
        self.value = nn.Conv2d(width, width, 1)
        self.project = nn.Conv2d(width, out_width, 1)
        for parameter in self.project.parameters():
            nn.init.zeros_(parameter)

    def weights(self, x: Tensor) -> Tensor:
        """(B, S * S, S * S): how much each cell attends to every other."""
        queries = (self.query(x) / 8).flatten(2).transpose(1, 2)
        return (queries @ self.key(x).flatten(2)).softmax(dim=2)

    def forward(self, x: Tensor) -> Tensor:
        attended = self.weights(x) @ self.value(x).flatten(2).transpose(1, 2)  # (B, S * S, C)
        return self.project(x + attended.transpose(1, 2).reshape(x.shape))
