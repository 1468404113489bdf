"""The recurrent benchmarks of Rammer (Ma et al., OSDI 2020), with random weights. Sequences are time first."""

import torch
from torch import Tensor, nn

from models.workload import Workload, settle_batch_norms


def keep_signal(module: nn.Module) -> nn.Module:
    """Scale the input weights up. With PyTorch's initial ones, a deep stack's output hardly depends on its input."""
    for name, weight in module.named_parameters():
        if "weight_ih" in name:
            nn.init.normal_(weight, std=3 * weight.shape[1] ** -0.5)
    return module


class StackedLstm(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.stack = nn.LSTM(width, width, layers)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.stack(sequence)[0][-1]


def lstm(tiny: bool) -> Workload:
    """10 layers of 256, over 100 steps."""
    width, layers, steps = (16, 3, 4) if tiny else (256, 10, 100)
    return Workload(keep_signal(StackedLstm(width, layers)), {"sequence": torch.randn(steps, 1, width)}, dynamo=False)


class Seq2Seq(nn.Module):
    """The decoder starts from the states of the encoder's top layers, and feeds each output back in."""

    def __init__(self, width: int, encoder_layers: int, decoder_layers: int, steps: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(width, width, encoder_layers)
        self.decoder = nn.ModuleList(nn.LSTMCell(width, width) for _ in range(decoder_layers))
        self.steps = steps

    def forward(self, sequence: Tensor) -> Tensor:
        encoded, (hidden, cell) = self.encoder(sequence)
        states = [(hidden[layer], cell[layer]) for layer in range(-len(self.decoder), 0)]
        x, outputs = encoded[-1], []
        for _ in range(self.steps):
            for index, layer in enumerate(self.decoder):
                states[index] = layer(x, states[index])
                x = states[index][0]
            outputs.append(x)
        return torch.stack(outputs)


def seq2seq(tiny: bool) -> Workload:
    """128 wide: 8 layers over 100 steps, then 4 layers over 30."""
    module, shape = (Seq2Seq(16, 3, 2, 3), (4, 1, 16)) if tiny else (Seq2Seq(128, 8, 4, 30), (100, 1, 128))
    keep_signal(module.encoder)
    return Workload(module, {"sequence": torch.randn(shape)}, dynamo=False)


class DeepSpeech2(nn.Module):
    def __init__(self, bins: int, channels: int, width: int, layers: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, channels, (11, 41), 2, (5, 20)),
            nn.BatchNorm2d(channels),
            nn.Hardtanh(0, 20),
            nn.Conv2d(channels, channels, (11, 21), 2, (5, 10)),
            nn.BatchNorm2d(channels),
            nn.Hardtanh(0, 20),
        )
        self.stack = nn.LSTM(channels * ((bins + 3) // 4), width, layers)
        self.letters = nn.Linear(width, 29)

    def forward(self, spectrogram: Tensor) -> Tensor:
        features = self.convolutions(spectrogram).permute(2, 0, 1, 3).flatten(2)
        return self.letters(self.stack(features)[0])


def deepspeech2(tiny: bool) -> Workload:
    """Two convolutions over 300 frames, then 7 LSTM layers of 256."""
    frames, bins, channels, width, layers = (12, 15, 4, 16, 2) if tiny else (300, 171, 32, 256, 7)
    spectrogram = torch.randn(1, 1, frames, bins)
    module = settle_batch_norms(keep_signal(DeepSpeech2(bins, channels, width, layers)), spectrogram)
    return Workload(module, {"spectrogram": spectrogram}, dynamo=False)
