"""Networks as users write them. Each maps `[examples, 1, 8, 8]` to 3 scores.

A network is a `Net` with the given layers, and a function of the net and its hidden values `[examples, 2, 4, 4]`.
"""

import random
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, middle=None, **parts):
        super().__init__()
        self.first = nn.Conv2d(1, 2, 2, stride=2)
        for name, part in parts.items():
            if isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter) and name != "plain":
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)
        self.middle = middle or (lambda net, h: net.layer(h))
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        return self.head(self.middle(self, self.first(x).tanh()).tanh().flatten(1))


def weight(*shape):
    return nn.Parameter(1 + 0.3 * torch.randn(*shape))


def layers(*modules):
    return Net(layer=nn.Sequential(*modules))


def rows(h):
    return h.flatten(1, 2)


def tokens(h):
    return (h.detach().abs() * 9).long().clamp(max=4)[..., 0]


def recurrent(layer):
    return Net(lambda net, h: net.layer(rows(h)[:, :2])[0].repeat(1, 4, 1), layer=layer)


def two_names():
    layer = nn.Linear(4, 4)
    return Net(lambda net, h: net.body(h), layer=layer, body=nn.Sequential(layer, nn.Tanh(), layer))


def tied_and_transposed():
    one, other = nn.Linear(4, 4), nn.Linear(4, 4)
    other.weight = one.weight
    return Net(lambda net, h: net.other(net.one(h).tanh() @ net.one.weight), one=one, other=other)


def older_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return layers(nn.utils.weight_norm(nn.Linear(4, 4)))


def hooked():
    net = Net(layer=nn.Linear(4, 4), gain=weight(4))
    net.layer.register_forward_hook(lambda layer, inputs, output: output * net.gain)
    return net


def trained(norm):
    norm.running_mean.normal_(0, 0.1)
    norm.running_var.uniform_(0.5, 2)
    return norm


def writes_a_slice(net, h):
    h = h * 1
    h[:, 1, :2] = 0.5 * h[:, 0, 2:].clone()
    return h


def count_calls(net, h):
    net.calls += net.training
    return h * min(1.0, net.calls / 200)


def late_switch(net, h):
    net.calls += 1
    return h if net.calls < 1000 else 2 * h


def running_average(net, h):
    if net.training:
        net.average.lerp_(h.detach().mean(), 0.1)
    return h - net.average.clone()


def keeps_its_output(net, h):
    net.seen = h.detach()
    return h


def under_no_grad(net, h):
    with torch.no_grad():
        size = h.square().mean().sqrt()
    return h / size


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


class BatchableCube(Cube):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)


class CubeThatKeepsItsSlope(torch.autograd.Function):
    """Its first derivative is right. Its second is zero, because the slope is a constant to autograd."""

    @staticmethod
    def forward(ctx, x):
        ctx.slope = 3 * x**2
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return ctx.slope * gradient


class OnceDifferentiableCube(Cube):
    backward = staticmethod(torch.autograd.function.once_differentiable(Cube.backward))


class ReversedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def block():
    return nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 4))


def attention():
    return nn.MultiheadAttention(4, 2, batch_first=True)


# Every engine must give the right meta-gradient for these.
EVERY_ENGINE = {
    "same padding": lambda: layers(nn.Conv2d(2, 2, (3, 1), padding="same")),
    "dilated groups": lambda: layers(nn.Conv2d(2, 2, 3, padding=2, dilation=2, groups=2)),
    "reflected padding": lambda: layers(nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect")),
    "transposed convolution": lambda: layers(nn.MaxPool2d(2), nn.ConvTranspose2d(2, 2, 2, stride=2)),
    "1-d convolution": lambda: layers(nn.Flatten(2), nn.Conv1d(2, 4, 3, padding=1), nn.MaxPool1d(2)),
    "3-d convolution": lambda: Net(lambda net, h: net.layer(h[:, None]), layer=nn.Conv3d(1, 1, 3, padding=1)),
    "resampling": lambda: layers(nn.AvgPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear")),
    "activations": lambda: layers(nn.GELU(), nn.PReLU(2), nn.ELU(), nn.Softplus(), nn.SiLU()),
    "batch norm": lambda: layers(nn.BatchNorm2d(2)),
    "group norm": lambda: layers(nn.GroupNorm(1, 2)),
    "layer and RMS norm": lambda: layers(nn.LayerNorm(4), nn.RMSNorm(4)),
    "tracked instance norm": lambda: layers(nn.InstanceNorm2d(2, affine=True, track_running_stats=True)),
    "direct layer norm": lambda: Net(lambda net, h: torch.layer_norm(h, [4], net.a, net.b), a=weight(4), b=weight(4)),
    "direct batch norm": lambda: Net(
        lambda net, h: torch.batch_norm(h, net.a, None, None, None, True, 0.1, 1e-5, False), a=weight(2)
    ),
    "direct instance norm": lambda: Net(
        lambda net, h: torch.instance_norm(h, net.a, None, None, None, True, 0.1, 1e-5, False), a=weight(2)
    ),
    "attention": lambda: Net(lambda net, h: net.layer(*[rows(h)] * 3)[0], layer=attention()),
    "causal attention": lambda: Net(
        lambda net, h: F.scaled_dot_product_attention(h, net.layer(h), h, is_causal=True), layer=nn.Linear(4, 4)
    ),
    "padded embedding": lambda: Net(lambda net, h: h + net.layer(tokens(h)), layer=nn.Embedding(5, 4, padding_idx=0)),
    "two names": two_names,
    "tied weights": tied_and_transposed,
    "weight norm": lambda: layers(parametrizations.weight_norm(nn.Conv2d(2, 2, 3, padding=1))),
    "older weight norm": older_weight_norm,
    "a hook": hooked,
    "checkpointed": lambda: Net(lambda net, h: checkpoint(net.layer, h, use_reentrant=False), layer=block()),
    "checkpointed, reentrant": lambda: Net(lambda net, h: checkpoint(net.layer, h, use_reentrant=True), layer=block()),
    "in-place ReLU": lambda: layers(nn.Linear(4, 4), nn.ReLU(inplace=True)),
    "writes a slice": lambda: Net(writes_a_slice),
    "a plain tensor": lambda: Net(lambda net, h: h * net.plain, plain=torch.rand(4)),
    "keeps its output": lambda: Net(keeps_its_output),
    "straight-through by detach": lambda: Net(lambda net, h: h + (h.round() - h).detach() / 2),
    "under no_grad": lambda: Net(under_no_grad),
    "sorting": lambda: Net(lambda net, h: h.sort(dim=-1).values.cumsum(dim=-2)),
    "batchable function": lambda: Net(lambda net, h: BatchableCube.apply(h)),
    "an unused layer": lambda: Net(lambda net, h: h, layer=nn.Linear(2, 2)),
}

# These must be right on the loop, and right or refused on each other engine.
SOME_ENGINES = {
    "LSTM": lambda: recurrent(nn.LSTM(4, 4, batch_first=True)),
    "GRU": lambda: recurrent(nn.GRU(4, 2, batch_first=True, bidirectional=True)),
    "RNN": lambda: recurrent(nn.RNN(4, 4, batch_first=True)),
    "LSTM cell": lambda: Net(lambda net, h: net.layer(h.flatten(1)[:, :4])[0].repeat(1, 8), layer=nn.LSTMCell(4, 4)),
    "Fourier": lambda: Net(lambda net, h: (z := torch.fft.fft(h)).conj().imag * z.real + z.abs()),
    "spectral filter": lambda: Net(lambda net, h: torch.fft.irfft(torch.fft.rfft(h) * net.a), a=weight(3)),
    "orthogonal": lambda: layers(parametrizations.orthogonal(nn.Linear(4, 4), orthogonal_map="cayley")),
    "native layer norm": lambda: Net(lambda net, h: torch.native_layer_norm(h, [4], net.a, None, 1e-5)[0], a=weight(4)),
    "a branch on values": lambda: Net(lambda net, h: 2 * h if h.sum() > 0 else -h),
    "a boolean mask": lambda: Net(lambda net, h: h * h[h > -2].mean()),
    "custom function": lambda: Net(lambda net, h: Cube.apply(h)),
    "writes through a view": lambda: Net(lambda net, h: (h * 1).view(len(h), -1).mul_(2)),
    "dropout": lambda: layers(nn.Dropout(0.3), nn.Conv2d(2, 2, 1), nn.Dropout2d(0.3)),
    "torch's noise": lambda: Net(lambda net, h: h + 0.1 * torch.randn_like(h) * net.training),
}

# A recording, or one call for many tasks, would change what these compute. The text is part of the refusal.
ONLY_THE_LOOP = {
    "own NumPy generator": (
        lambda: Net(lambda net, h: h + 0.1 * h.new_tensor(net.rng.random(4)), rng=np.random.default_rng(0)),
        "rng changes",
    ),
    "own torch generator": (
        lambda: Net(lambda net, h: h + torch.rand(4, generator=net.rng), rng=torch.Generator()),
        "other outputs each time",
    ),
    "NumPy's global generator": (lambda: Net(lambda net, h: h * np.random.uniform(0.5, 1)), "from NumPy or Python"),
    "Python's generator": (lambda: Net(lambda net, h: h if random.random() < 0.99 else -h), "from NumPy or Python"),
    "a generator in a closure": (
        lambda: Net(lambda net, h, rng=np.random.default_rng(0): h * rng.uniform(0.5, 1)),  # noqa: B008
        "other outputs each time",
    ),
    "counter": (lambda: Net(count_calls, calls=1), "calls changes"),
    "a switch far ahead": (lambda: Net(late_switch, calls=0), "calls changes"),
    "running average": (lambda: Net(running_average, average=torch.zeros(())), "writes to average"),
    "spectral norm": (lambda: layers(parametrizations.spectral_norm(nn.Linear(4, 4))), "writes to"),
}


def weight_in_a_list():
    gain = weight(4)
    return Net(lambda net, h: h * net.gains[0], gain=gain, gains=[gain])


# No engine is right for these.
REFUSED = {
    "a wrong second derivative": (lambda: Net(lambda net, h: CubeThatKeepsItsSlope.apply(h)), "first.weight"),
    "once differentiable": (lambda: Net(lambda net, h: OnceDifferentiableCube.apply(h)), "once_differentiable"),
    "no derivative": (lambda: Net(lambda net, h: torch.igamma(h + 2, h + 3)), "torch.igamma"),
    "a weight in a list": (weight_in_a_list, "reads gain through a plain list"),
}
