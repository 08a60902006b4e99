"""Less usual ways to write an FFN or a mixture. Each is read rightly, or not with certainty."""

from collections import deque

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn
from torch.nn.utils import prune

from glucli.observe.calling import TOKENS
from tests.support.layers import WIDE, D, Ffn, Layer, audited, gated, model_of, plain, units

UP, DOWN = (D, WIDE), (WIDE, D)
EXPERTS = 6


def matrix(*shape):
    return nn.Parameter(torch.zeros(shape))


def into_a_buffer():
    return gated(lambda a, b: torch.mul(F.silu(a), b, out=torch.empty(a.shape)))


def gate_in_slices():
    def compute(m, x):
        gate = torch.cat([F.linear(x, part) for part in m.a.weight.chunk(2)], -1)
        return m.c(F.silu(gate) * m.b(x))

    return Ffn(compute, a=UP, b=UP, c=DOWN)


def in_one_parameter():
    return Ffn(lambda m, x: (F.silu(x @ m.w[0]) * (x @ m.w[1])) @ m.w[2].T, w=matrix(3, D, WIDE))


def rounded_in_training():
    def join(a, b):
        h = F.silu(a) * b
        scale = 127 / h.abs().amax(-1, keepdim=True)
        return h + ((h * scale).round().clamp(-128, 127) / scale - h).detach()

    return gated(join)


def scaled_by_channel():
    scale = nn.Parameter(torch.full((WIDE,), 45.0))
    return Ffn(lambda m, x: m.c(F.silu(m.a(x) * m.s) * m.b(x)), a=UP, b=UP, c=DOWN, s=scale)


def pruned():
    ffn = gated()
    prune.l1_unstructured(ffn.c, "weight", 0.3)
    return ffn


@pytest.mark.parametrize(
    "make",
    [
        into_a_buffer,
        gate_in_slices,
        in_one_parameter,
        rounded_in_training,
        scaled_by_channel,
        pruned,
    ],
)
def test_a_swiglu_however_it_is_written(make):
    report = audited(model_of(make))
    assert units(report) == [(True, "silu", D, WIDE, 2)]
    assert (report.certain, report.findings) == (True, [])


def test_a_bias_that_is_added_after_a_scale():
    def make():
        weights = {"a": matrix(D, WIDE), "b": matrix(WIDE, D), "c": matrix(WIDE)}
        return Ffn(lambda m, x: (x @ m.a * 0.5 + m.c).relu() @ m.b, **weights)

    assert audited(model_of(make)).ffn.params == 2 * (2 * D * WIDE + WIDE)


def outside_torch():
    return plain(lambda h: torch.from_numpy(h.numpy().clip(0)))


def wide_kernels():
    up, down = nn.Conv1d(*UP, 3, padding=1), nn.Conv1d(*DOWN, 3, padding=1)
    return Ffn(lambda m, x: m.b(m.a(x.mT).relu()).mT, a=up, b=down)


def half_of_its_width():
    def compute(m, x):
        return F.linear(F.linear(x, m.a.weight[:96]).relu(), m.b.weight[:, :96])

    return Ffn(compute, a=UP, b=DOWN)


def above_a_threshold():
    return plain(lambda h: h * (h >= h.topk(16).values[..., -1:]))


def of_lookups():
    def compute(m, x):
        chosen = m.keys(x).topk(4).indices
        hidden = (m.ups(chosen) * x[..., None, :]).sum(-1, keepdim=True).relu()
        return (m.downs(chosen) * hidden).sum(-2)

    return Ffn(compute, keys=UP, ups=nn.Embedding(*DOWN), downs=nn.Embedding(*DOWN))


def of_grouped_convolutions():
    up, down = nn.Conv1d(*UP, 1, groups=2), nn.Conv1d(*DOWN, 1, groups=2)
    return Ffn(lambda m, x: m.b(m.a(x.mT).relu()).mT, a=up, b=down)


def of_buffers():
    ffn = Ffn(lambda m, x: (x @ m.a).relu() @ m.b)
    ffn.register_buffer("a", torch.zeros(UP))
    ffn.register_buffer("b", torch.zeros(DOWN))
    return ffn


def a_memory(hold=lambda: nn.EmbeddingBag(1024, D)):
    def compute(m, x):
        chosen = m.keys(x).topk(4).indices
        if torch.is_tensor(m.values):
            return m.values[chosen].sum(-2)
        return m.values(chosen.flatten(0, -2)).view_as(x)

    return Ffn(compute, keys=(D, 32), values=hold())


def a_bare_memory():
    return a_memory(lambda: matrix(1024, D))


def of_fixed_integers():
    up, down = torch.zeros(UP, dtype=torch.int8), torch.zeros(DOWN, dtype=torch.int8)
    return Ffn(lambda m, x: (x @ m.a.float()).relu() @ m.b.float(), a=up, b=down)


def with_a_softmax():
    return plain(lambda h: h.softmax(-1))


def of_three_matrices():
    middle = nn.ReLU(), nn.Linear(WIDE, WIDE), nn.ReLU()
    return nn.Sequential(nn.Linear(*UP), *middle, nn.Linear(*DOWN))


def low_rank(d_in, d_out):
    return nn.Sequential(nn.Linear(d_in, 16), nn.Linear(16, d_out))


def factorised():
    return nn.Sequential(low_rank(*UP), nn.GELU(), low_rank(*DOWN))


def with_a_factorised_down():
    return nn.Sequential(nn.Linear(*UP), nn.GELU(), low_rank(*DOWN))


def with_a_factorised_gate_and_up():
    ups = {"a": low_rank(*UP), "b": low_rank(*UP)}
    return Ffn(lambda m, x: m.c(F.silu(m.a(x)) * m.b(x)), c=DOWN, **ups)


def test_an_adapter_beside_down_is_no_factorised_ffn():
    def compute(m, x):
        return m.b(hidden := F.gelu(m.a(x))) + m.adapter(hidden)

    report = audited(model_of(lambda: Ffn(compute, a=UP, b=DOWN, adapter=low_rank(*DOWN))))
    assert (units(report), report.certain) == ([(False, "gelu", D, WIDE, 2)], True)


def in_turn(first, second):
    return Ffn(lambda m, x: (y := m.first(x)) + m.second(y), first=first, second=second)


@pytest.mark.parametrize(
    "place",
    [
        model_of,
        lambda make: nn.Sequential(Layer(gated()), Layer(make())),
        lambda make: nn.Sequential(*(in_turn(Layer(gated()), make()) for _ in range(2))),
        lambda make: in_turn(model_of(gated), make()),
    ],
    ids=["alone", "in some layers", "beside an FFN", "after the layers"],
)
@pytest.mark.parametrize(
    "make",
    [
        *(outside_torch, wide_kernels, half_of_its_width, above_a_threshold, with_a_softmax),
        *(of_lookups, a_memory, a_bare_memory, of_grouped_convolutions, of_three_matrices),
        *(of_buffers, of_fixed_integers, factorised, with_a_factorised_down),
        with_a_factorised_gate_and_up,
    ],
)
def test_what_cannot_be_counted_is_not_certain(make, place):
    assert not audited(place(make)).certain


@pytest.mark.parametrize(
    ("name", "make", "certain"),
    [
        ("head", lambda: model_of(gated), False),
        ("classifier", lambda: model_of(of_buffers), False),
        ("head", lambda: model_of(factorised), False),
        ("lm_head", lambda: plain(F.gelu), True),
        ("resampler", lambda: model_of(gated), True),
    ],
)
def test_whole_layers_are_not_dismissed_by_a_heads_name(name, make, certain):
    parts = {"layers": model_of(gated), name: make()}
    report = audited(Ffn(lambda m, x: getattr(m, name)(m.layers(x)), **parts))
    assert (units(report), report.certain) == ([(True, "silu", D, WIDE, 2)], certain)


def test_masks_and_tables_of_positions_cast_no_doubt():
    def make():
        ffn = pruned()
        ffn.register_buffer("causal", torch.ones(1, 1, D, D))
        ffn.register_buffer("rotary", torch.ones(4096, 16))
        for name in ("cos", "sin_cached", "k_cache"):  # As many positions as features, in 4 heads.
            ffn.register_buffer(name, torch.ones(D, D // 4))
        ffn.distances, ffn.class_embedder = nn.Embedding(32, 4), nn.Embedding(1000, D)
        return ffn

    model = nn.Sequential(nn.Embedding(1000, D), model_of(make))
    model.register_buffer("positions", torch.ones(WIDE, D))
    assert audited(model).certain


def test_layers_of_attention_alone_certainly_have_none():
    report = audited(nn.Sequential(nn.Embedding(1000, D), model_of(nn.Identity)))
    assert (report.certain, report.blocks) == (True, [])


class Cache:
    def __init__(self):
        self.position = 0


def test_what_a_live_module_holds_is_left_as_it_was():
    def compute(m, x):
        m.cache.position, m.cache.keys = m.cache.position + 1, x
        m.losses["aux"].append(torch.rand(1, generator=m.generator))
        m.recent.append(x)
        return m.b(m.a(x).relu())

    held = {"cache": Cache(), "losses": {"aux": []}, "recent": deque([1], maxlen=1)}
    ffn = Ffn(compute, a=UP, b=DOWN, generator=torch.Generator(), **held)
    state = ffn.generator.get_state()
    assert units(audited(Layer(ffn))) == [(False, "relu", D, WIDE, 1)]
    assert (vars(ffn.cache), ffn.losses, list(ffn.recent)) == ({"position": 0}, {"aux": []}, [1])
    assert torch.equal(ffn.generator.get_state(), state)


def no_kernel(m, x):
    raise RuntimeError("no CUDA here")


def test_matrices_of_any_shape_that_could_not_be_run_are_not_passed_over():
    def flat_experts():
        experts = Ffn(no_kernel, w1=matrix(EXPERTS * D, 96), w2=matrix(EXPERTS * 96, D))
        return Ffn(lambda m, x: m.shared(x) + m.experts(x), shared=gated(), experts=experts)

    assert not audited(model_of(flat_experts)).certain
    assert not audited(model_of(lambda: Ffn(no_kernel, bank=matrix(2, WIDE, D)))).certain


@pytest.mark.parametrize(
    "join", [lambda a, b: F.silu(a) * b.clamp(-7, 7), lambda a, b: a.clamp(0, 20) * b]
)
def test_a_clamp_far_out_or_on_up_alone_is_seen(join):
    assert units(audited(model_of(lambda: gated(join)))) == [(True, "custom", D, WIDE, 2)]


@pytest.mark.parametrize("name", ["a", "b"])
def test_layers_that_share_one_matrix_of_two_are_not_certain(name):
    first, second = plain(F.relu), plain(F.relu)
    setattr(second, name, getattr(first, name))
    assert not audited(nn.Sequential(Layer(first), Layer(second))).certain


def mixture(choose, *, options=EXPERTS, hold=None, make=gated):
    def compute(m, x):
        flat = x.reshape(-1, D)
        chosen, y = choose(m.router, flat), torch.zeros_like(flat)
        for number, expert in enumerate(m.experts.children()):
            rows = (chosen == number).any(-1)
            y[rows] += expert(flat[rows])
        return y.view_as(x)

    experts = {name: make() for name in "abcdef"}
    held = hold(experts) if hold else nn.ModuleList(experts.values())
    return Ffn(compute, router=(D, options), experts=held)


def test_a_routers_own_network_is_no_shared_expert():
    def make():
        ffn = mixture(best_two)
        inner = nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 16), nn.GELU()
        ffn.router = nn.Sequential(nn.Linear(D, 16), *inner, nn.Linear(16, EXPERTS))
        return ffn

    report = audited(model_of(make))
    assert (units(report), report.findings) == ([(True, "silu", D, WIDE, 2 * EXPERTS)], [])


def up_to_a_half(router, x):
    scores, chosen = router(x).softmax(-1).topk(4)
    return chosen.masked_fill(scores.cumsum(-1) > 0.5, -1)


def best_two(router, x):
    return router(x).topk(2).indices


@pytest.mark.parametrize(
    ("make", "top_k"),
    [
        (lambda: mixture(best_two, hold=nn.ModuleDict), 2),
        (lambda: mixture(best_two, hold=lambda experts: Ffn(None, **experts)), 2),
        (lambda: mixture(lambda router, x: router(x).topk(3).indices[:, :2]), 2),
        (lambda: mixture(lambda router, x: router(x.mean(0)).argmax().expand(len(x), 1)), 1),
    ],
    ids=["in a dict", "named", "one more than it uses", "one for the sequence"],
)
def test_the_experts_that_a_token_uses(make, top_k):
    report = audited(model_of(make))
    assert [(b.role, b.per_layer, b.top_k) for b in report.blocks] == [("routed", EXPERTS, top_k)]
    assert report.certain


@pytest.mark.parametrize(
    "make",
    [
        lambda: mixture(best_two, options=EXPERTS + 2),
        lambda: mixture(best_two, make=lambda: mixture(best_two)),
        lambda: mixture(up_to_a_half),
    ],
    ids=["choices that are no expert", "a mixture of mixtures", "top-p"],
)
def test_an_active_share_that_one_top_k_does_not_give(make):
    assert not audited(model_of(make)).certain


@pytest.mark.parametrize(
    ("choose", "certain"),
    [
        (lambda scores: scores.topk(2).indices, True),
        (lambda scores: scores.T.topk(2).indices, False),
        (lambda scores: scores.topk(2, dim=0).indices.T, False),
    ],
    ids=["tokens choose", "experts choose, turned", "experts choose, by axis"],
)
def test_as_many_experts_as_made_up_tokens(choose, certain):
    def make():
        ffn = mixture(lambda router, x: choose(router(x).softmax(-1)), options=TOKENS)
        ffn.experts = ffn.experts[:TOKENS]
        return ffn

    assert audited(model_of(make)).certain == certain
