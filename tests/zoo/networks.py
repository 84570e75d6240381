"""Small PyTorch networks of common kinds, with random weights."""

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, layers, width):
        super().__init__()
        self.layers, self.head = layers, nn.Linear(width, 10)

    def forward(self, x):
        return self.head(self.layers(x)[0][:, -1])


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Excitation(nn.Sequential):
    def __init__(self, width):
        squeeze, excite = nn.Conv2d(width, width // 4, 1), nn.Conv2d(width // 4, width, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x):
        return x * super().forward(x)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(48, 256), nn.ELU(), nn.Linear(256, 128), nn.Tanh())
        self.action, self.value = nn.Linear(128, 12), nn.Linear(128, 1)
        self.mean, self.deviation = torch.randn(48), torch.rand(48) + 0.5

    def forward(self, x):
        features = self.body(((x - self.mean) / self.deviation).clamp(-5, 5))
        return torch.tanh(self.action(features)), self.value(features)


class LogMel(nn.Module):
    def __init__(self, size, hop):
        super().__init__()
        self.size, self.hop = size, hop
        self.window, self.filters = torch.hann_window(400), torch.rand(64, size // 2 + 1)

    def forward(self, x):
        bins = torch.stft(x, self.size, self.hop, 400, self.window, return_complex=False)
        return torch.log(self.filters @ bins.pow(2).sum(-1) + 1e-6)


def tcn():
    def causal(dilation):
        convolution = nn.Conv1d(32, 32, 3, dilation=dilation)
        return nn.ConstantPad1d((2 * dilation, 0), 0.0), convolution, nn.ReLU()

    blocks = (Residual(*causal(2**level), *causal(2**level)) for level in range(4))
    return nn.Sequential(nn.Conv1d(8, 32, 1), *blocks, nn.Conv1d(32, 4, 1))


def encoder():
    layer = nn.TransformerEncoderLayer(128, 4, 256, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def mobilenet(activation, excites):
    def unit(given, made, size=1, stride=1, groups=1):
        convolution = nn.Conv2d(given, made, size, stride, size // 2, groups=groups, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        norm = nn.BatchNorm2d(made)
        norm.running_mean.normal_(0, 0.1)
        return convolution, norm

    def block(given, made, stride):
        wide = 6 * given
        layers = [*unit(given, wide), activation(), *unit(wide, wide, 3, stride, wide)]
        layers += [activation(), *[Excitation(wide)] * excites, *unit(wide, made)]
        return (Residual if (given, stride) == (made, 1) else nn.Sequential)(*layers)

    blocks = map(block, [16, 24, 24, 32, 32], [24, 24, 32, 32, 64], [2, 1, 2, 1, 2])
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(*unit(3, 16, 3, 2), activation(), *blocks, *head)


NETWORKS = {
    "GRU": lambda: Recurrent(nn.GRU(32, 64, 2, batch_first=True), 64),
    "Bidirectional LSTM": lambda: Recurrent(
        nn.LSTM(32, 64, 2, batch_first=True, bidirectional=True), 128
    ),
    "Dilated TCN": tcn,
    "Transformer encoder": encoder,
    "MobileNetV2 blocks": lambda: mobilenet(nn.ReLU6, False),
    "MobileNetV3 blocks": lambda: mobilenet(nn.Hardswish, True),
    "MLP policy": Policy,
    "STFT of 400": lambda: LogMel(400, 160),
    "STFT of 512": lambda: LogMel(512, 128),
}
