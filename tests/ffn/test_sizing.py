import pytest

from glucli.ffn.model import ALL_BIASES, Block, Model, Stack, Unit, fold
from glucli.ffn.sizing import gated_width

SWIGLU = Unit(True, "silu", 4096, 11008)


@pytest.mark.parametrize(
    ("d_model", "scale", "multiple_of", "published"),
    [
        pytest.param(2048, 1.0, 256, 5632, id="tinyllama"),
        pytest.param(5120, 1.0, 256, 13824, id="llama-2-13b"),
        pytest.param(5120, 1.0, 128, 13696, id="qwen-14b"),
        pytest.param(8192, 1.3, 4096, 28672, id="llama-2-70b"),
        pytest.param(2048, 1.5, 256, 8192, id="llama-3.2-1b"),
        pytest.param(16384, 1.2, 4096, 53248, id="llama-3.1-405b"),
    ],
)
def test_released_widths_follow_from_the_rule(d_model, scale, multiple_of, published):
    assert gated_width(d_model, scale=scale, multiple_of=multiple_of) == published


def test_a_plain_unit_has_no_gate_bias():
    assert Unit(False, "gelu", 768, 3072, ALL_BIASES).params == 4_722_432  # One layer of BERT.


def test_one_unknown_fact_makes_the_total_unknown():
    blocks = Block(SWIGLU, (0,)), Block(Unit(None, "silu", 64, 256), (1,))
    assert Model((Stack("text", "text", blocks),)).params is None


def test_prediction_layers_stay_out_of_the_totals():
    main, extra = (Block(SWIGLU, (layer,)) for layer in (0, 1))
    model = Model((Stack("text", "text", (main,)), Stack("mtp", "mtp", (extra,))))
    assert model.params == 135_266_304


def test_folding_keeps_each_layers_bytes_with_it():
    blocks = [Block(SWIGLU, (layer,), layer_bytes=(10 * layer,)) for layer in (2, 0, 1)]
    (folded,) = fold([*blocks, Block(SWIGLU, ())])
    assert (folded.layers, folded.layer_bytes) == ((0, 1, 2), (0, 10, 20))
