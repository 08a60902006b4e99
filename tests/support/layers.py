"""Small layers to watch, whose FFN a test writes in a line."""

import torch.nn.functional as F  # noqa: N812
from torch import nn

import glucli

D, WIDE = 64, 192


class Ffn(nn.Module):
    """Its matrices are given as (in, out), and its forward as a function of itself and x."""

    def __init__(self, compute, bias=False, **matrices):
        super().__init__()
        self.compute = compute
        for name, given in matrices.items():
            setattr(self, name, nn.Linear(*given, bias=bias) if type(given) is tuple else given)

    def forward(self, x):
        return self.compute(self, x)


class Layer(nn.Module):
    def __init__(self, ffn):
        super().__init__()
        self.norm, self.mix, self.ffn = nn.LayerNorm(D), nn.MultiheadAttention(D, 4), ffn

    def forward(self, x):
        x = x + self.mix(x, x, x)[0]
        return x + self.ffn(self.norm(x))


def model_of(make, layers=2):
    return nn.Sequential(*(Layer(make()) for _ in range(layers)))


def audited(module, **options):
    return glucli.audit(module, isolated=True, **options).models[0]


def units(report):
    return [(b.gated, b.activation, b.d_model, b.d_ff, b.count) for b in report.blocks]


def plain(act):
    return Ffn(lambda m, x: m.b(act(m.a(x))), a=(D, WIDE), b=(WIDE, D))


def gated(join=lambda a, b: F.silu(a) * b, wide=WIDE):
    return Ffn(lambda m, x: m.c(join(m.a(x), m.b(x))), a=(D, wide), b=(D, wide), c=(wide, D))


def fused(join):
    return Ffn(lambda m, x: m.b(join(m.a(x))), a=(D, 2 * WIDE), b=(WIDE, D))
