"""What is learned: one member of an ensemble."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdi_models.adi.mixture import SCALES_PX, SYMMETRIES, Mixture
from cdi_models.adi.patches import FEATURES

_WIDTHS = (12, 24, 32)
_KNEE_SNR = 3.0
_MOST_SHIFT_SNR = 4.0  # unbounded, the many empty pixels would shut the gate for good
_LARGEST_INPUT_SNR = 10.0


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, padding=1), nn.SiLU()
    )


class Denoiser(nn.Module):
    """A U-Net that takes (batch, y, x) scores to the signal in them.

    It decides what fraction of the score to keep, so a source brighter than any in training still comes out bright.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_block, (1, *_WIDTHS), _WIDTHS))
        self.up = nn.ModuleList(_block(_WIDTHS[level] + _WIDTHS[level + 1], _WIDTHS[level]) for level in (1, 0))
        self.last = nn.Conv2d(_WIDTHS[0], 1, 1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, snr: Tensor) -> Tensor:
        features, skipped = snr[:, None].clamp(-_LARGEST_INPUT_SNR, _LARGEST_INPUT_SNR), []
        for level, block in enumerate(self.down):
            features = block(functional.avg_pool2d(features, 2, ceil_mode=True) if level else features)
            skipped.append(features)
        for block, finer in zip(self.up, skipped[-2::-1], strict=True):
            features = block(torch.cat([finer, functional.interpolate(features, finer.shape[2:], mode="bilinear")], 1))
        shift = _MOST_SHIFT_SNR * functional.softsign(self.last(features)[:, 0])
        return functional.softplus(snr) * torch.sigmoid(snr - _KNEE_SNR + shift)


class Member(nn.Module):
    """Starts as the statistical model."""

    def __init__(self) -> None:
        super().__init__()
        weights = torch.tensor([list(row.values()) for row in Mixture.of().weights.values()])
        self.log_weights = nn.Parameter(weights.log())
        self.projections = nn.Parameter(torch.eye(FEATURES).repeat(len(SCALES_PX), 1, 1))
        self.log_error_scale = nn.Parameter(torch.tensor(-1.0))  # most pixels are empty, and known better than a planet
        self.denoiser = Denoiser()

    def weights(self) -> Tensor:
        """(scales, symmetries), summing to 1."""
        return self.log_weights.flatten().softmax(0).reshape(self.log_weights.shape)

    def mixture(self) -> Mixture:
        """The learned statistics, for the NumPy code."""
        rows = (dict(zip(SYMMETRIES, row, strict=True)) for row in self.weights().tolist())
        projections = self.projections.detach().cpu().numpy()
        return Mixture(dict(zip(SCALES_PX, rows, strict=True)), dict(zip(SCALES_PX, projections, strict=True)))
