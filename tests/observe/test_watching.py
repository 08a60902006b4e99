"""Each expected value follows from how the module beside it is written."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn

from glucli.ffn.activations import IN_TRANSFORMERS
from tests.support.layers import WIDE, D, Ffn, Layer, audited, fused, gated, model_of, plain, units


@pytest.mark.parametrize("name", sorted(set(IN_TRANSFORMERS) - {"linear"}))
def test_every_activation_of_transformers_is_told_by_its_values(name):
    from transformers.activations import ACT2FN

    def make():
        join = lambda m, x: m.c(m.act(m.a(x)) * m.b(x))  # noqa: E731
        return Ffn(join, a=(D, WIDE), b=(D, WIDE), c=(WIDE, D), act=ACT2FN[name])

    assert units(audited(model_of(make))) == [(True, IN_TRANSFORMERS[name], D, WIDE, 2)]


@pytest.mark.parametrize(
    ("join", "order"),
    [
        (lambda h: F.silu(h[..., :WIDE]) * h[..., WIDE:], "gate first"),
        (lambda h: F.silu(h[..., WIDE:]) * h[..., :WIDE], "up first"),
        (lambda h: F.silu(h[..., ::2]) * h[..., 1::2], "interleaved, gate first"),
        (lambda h: F.silu(h[..., WIDE:], inplace=True).mul_(h[..., :WIDE]), "up first"),
    ],
)
def test_the_gates_half_of_a_fused_matrix(join, order):
    report = audited(model_of(lambda: fused(join)))
    assert units(report) == [(True, "silu", D, WIDE, 2)]
    assert report.blocks[0].evidence["gated"] == f"a holds gate and up, {order}"
    assert (report.certain, report.findings) == (True, [])


@pytest.mark.parametrize("seed", range(6))
def test_random_layers_are_counted_as_torch_counts_them(seed):
    rng = random.Random(seed)
    ffns = []
    for _ in range(4):
        wide, bias = rng.randrange(70, 300), rng.random() < 0.5
        up, down = (D, wide), (wide, D)
        one = Ffn(lambda m, x: m.b(m.a(x).relu()), bias, a=up, b=down)
        two = Ffn(lambda m, x: m.c(m.b(x) * F.gelu(m.a(x))), bias, a=up, b=up, c=down)
        ffns.append(rng.choice([one, two, *ffns]))
    model = nn.Sequential(*map(Layer, ffns)).to(rng.choice([torch.bfloat16, torch.float64]))
    report = audited(model)
    assert report.certain
    assert report.ffn.params == sum(p.numel() for p in nn.ModuleList(ffns).parameters())
    assert report.total.params == sum(p.numel() for p in model.parameters())


def test_layers_that_differ_only_in_what_they_read_are_not_taken_for_equal():
    def make(index):
        ffn = Ffn(
            lambda m, x: m.b((F.relu if m.index < 2 else F.gelu)(m.a(x))), a=(D, WIDE), b=(WIDE, D)
        )
        ffn.index = index
        return Layer(ffn)

    closures = [Layer(plain(act)) for act in (F.silu, torch.sigmoid)]
    report = audited(nn.Sequential(*map(make, range(3)), *closures))
    layers = {block.activation: block.layers for block in report.blocks}
    assert layers == {"relu": [0, 1], "gelu": [2], "silu": [3], "sigmoid": [4]}


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: gated(lambda a, b: F.relu(a * b)), "relu is applied to the product"),
        (lambda: gated(lambda a, b: F.silu(a) * F.silu(b)), "to both gate and up"),
        (lambda: gated(lambda a, b: F.silu(a)), "b is never used"),
        (lambda: fused(lambda h: F.silu(h[..., :WIDE])), "half of a is never used"),
        (lambda: plain(lambda h: h), "no activation lies between a and b"),
        (
            lambda: Ffn(lambda m, x: F.gelu(m.b(F.gelu(m.a(x)))), a=(D, WIDE), b=(WIDE, D)),
            "gelu is applied after b",
        ),
    ],
)
def test_what_is_nearly_an_ffn_is_miswired(make, says):
    (finding,) = audited(model_of(make)).findings
    assert finding.rule == "ffn-miswired"
    assert says in finding.message


def test_a_bilinear_unit_and_a_low_rank_pair_are_not_miswired():
    bilinear = audited(model_of(lambda: gated(torch.mul)))
    assert (units(bilinear), bilinear.findings) == ([(True, "identity", D, WIDE, 2)], [])
    pair = audited(model_of(lambda: Ffn(lambda m, x: m.b(m.a(x)), a=(D, 8), b=(8, D))))
    assert (pair.blocks, pair.findings) == ([], [])


def no_kernel(h):
    raise RuntimeError("no CUDA here")


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: plain(no_kernel), "no CUDA here"),
        (lambda: plain(lambda h: h * h.softmax(-1)), "channels are mixed"),
        (lambda: gated(torch.maximum), "not as a gate"),
        (lambda: plain(lambda h: torch.cat([h[..., :96].relu(), h[..., 96:].sin()], -1)), "differ"),
    ],
)
def test_what_is_not_explained_makes_the_reading_uncertain(make, says):
    report = audited(model_of(make))
    assert not report.certain
    assert "*.ffn" in report.unknowns[0].what
    assert says in report.unknowns[0].what


class Mixture(nn.Module):
    def __init__(self, style, experts=8, top_k=2):
        super().__init__()
        self.style, self.top_k, self.router = style, top_k, nn.Linear(D, experts)
        if style == "stack":
            self.w1 = nn.Parameter(torch.zeros(experts, 2, 128, D))
            self.w2 = nn.Parameter(torch.zeros(experts, D, 128))
        else:
            self.experts = nn.ModuleList(gated(wide=128) for _ in range(experts))
        self.shared = gated()

    def forward(self, x):
        flat = x.reshape(-1, D)
        scores = self.router(flat).softmax(-1)
        y = torch.zeros_like(flat)
        if self.style == "experts choose":
            for expert, rows in zip(self.experts, scores.T.topk(2).indices, strict=True):
                y[rows] += expert(flat[rows])
            return y.view_as(x)
        weights, chosen = scores.topk(self.top_k)
        if self.style == "stack":
            gate, up = torch.einsum("td,tkgfd->gtkf", flat, self.w1[chosen])
            y = torch.einsum("tkf,tkdf->tkd", F.silu(gate) * up, self.w2[chosen])
            return (y * weights[..., None]).sum(1).view_as(x) + self.shared(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            y[rows] += expert(flat[rows]) * weights[rows, ranks, None]
        return y.view_as(x) + self.shared(x)


@pytest.mark.parametrize("style", ["list", "stack"])
def test_experts_and_their_top_k(style):
    report = audited(nn.Sequential(*(Layer(Mixture(style, top_k=k)) for k in (2, 2, 3))))
    blocks = [(b.role, b.d_ff, b.per_layer, b.top_k, b.layers) for b in report.blocks]
    assert report.certain
    assert sorted(blocks) == [
        ("routed", 128, 8, 2, [0, 1]),
        ("routed", 128, 8, 3, [2]),
        ("shared", WIDE, 1, None, [0, 1, 2]),
    ]


def test_experts_that_choose_their_tokens_have_no_top_k():
    report = audited(model_of(lambda: Mixture("experts choose")))
    assert (report.certain, report.ffn.active_params) == (False, None)


def test_an_embedder_and_a_head_of_an_ffns_shape_are_not_counted():
    model = nn.Sequential(plain(F.silu), model_of(gated), plain(F.relu))
    report = audited(model)
    assert (units(report), report.certain) == ([(True, "silu", D, WIDE, 2)], True)


def test_a_lora_adapter_leaves_the_unit_as_it_is():
    import peft

    model = peft.inject_adapter_in_model(
        peft.LoraConfig(r=4, target_modules=["a", "b", "c"]), model_of(gated)
    )
    report = audited(model)
    assert (units(report), report.certain) == ([(True, "silu", D, WIDE, 2)], True)


def test_a_live_module_is_left_as_it_was():
    def compute(m, x):
        m.last, m.calls = x, m.calls.add_(1)
        m.history.append(random.random())
        return m.b(m.norm(m.a(x + torch.randn_like(x)).mT).mT.relu())

    ffn = Ffn(compute, a=(D, WIDE), b=(WIDE, D), norm=nn.BatchNorm1d(WIDE))
    ffn.register_buffer("calls", torch.zeros(()))
    ffn.history, heard = [], []
    ffn.a.register_forward_hook(lambda *given: heard.append(given))
    model = Layer(ffn)
    model.mix.eval()
    weights, parameters = copy.deepcopy(model.state_dict()), list(model.parameters())
    attributes = [dict(vars(module)) for module in model.modules()]
    states = torch.get_rng_state(), random.getstate()

    assert units(audited(model)) == [(False, "relu", D, WIDE, 1)]
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert [vars(module) for module in model.modules()] == attributes
    assert (ffn.history, heard, len(ffn.a._forward_hooks)) == ([], [], 1)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]


def test_experts_whose_router_fails_are_not_taken_for_dense():
    def make():
        experts = nn.ModuleList(gated() for _ in range(4))
        return Ffn(lambda m, x: no_kernel(x), experts=experts)

    report = audited(model_of(make))
    assert (report.certain, report.ffn.params) == (False, 2 * 4 * 3 * D * WIDE)
    assert report.ffn.active_params is None


def sparsest(h):
    return torch.zeros_like(h).scatter(-1, *h.topk(8)[::-1])


def deep():
    compute = lambda m, x: m.c(m.b(m.a(x).relu()).relu())  # noqa: E731
    return Ffn(compute, a=(D, WIDE), b=(WIDE, WIDE), c=(WIDE, D))


@pytest.mark.parametrize("make", [lambda: plain(sparsest), deep])
def test_other_networks_in_an_ffns_place_are_never_passed_over(make):
    assert not audited(model_of(make)).certain


def test_a_scripted_module_is_uncertain_and_keeps_its_weights():
    model = model_of(
        lambda: torch.jit.script(nn.Sequential(nn.Linear(D, WIDE), nn.Linear(WIDE, D)))
    )
    before = copy.deepcopy(model.state_dict())
    assert not audited(model).certain
    torch.testing.assert_close(model.state_dict(), before)


@pytest.mark.parametrize(("act", "name"), [(F.silu, "clamped_swiglu_1_7"), (F.gelu, "custom")])
def test_a_clamp_makes_another_activation(act, name):
    report = audited(model_of(lambda: gated(lambda a, b: act(a.clamp(max=7.0)) * b)))
    assert units(report) == [(True, name, D, WIDE, 2)]
