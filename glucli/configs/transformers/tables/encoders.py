"""Text encoders: BERT and its descendants."""

from collections.abc import Callable

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import count, either, fixed, only_in, times, unless_in
from glucli.configs.transformers.patterns import GATED, LLAMA, PLAIN
from glucli.configs.transformers.tower_patterns import all_stages
from glucli.ffn.model import Matrix
from glucli.ffn.sizing import round_up

_NOMIC_GATES = {"swiglu": "silu", "geglu": "gelu", "glu": "sigmoid"}


def _nomic_gated(c: Config) -> bool:
    return c.text("activation_function") in _NOMIC_GATES


def _nomic_width(c: Config) -> int:
    if not _nomic_gated(c):
        return c.get("n_inner") or 4 * c["n_embd"]
    return round_up(c.get("n_inner") or 8 * c["n_embd"] // 3, 256)


def _nomic_activation(c: Config) -> str:
    return _NOMIC_GATES.get(c.text("activation_function")) or c.activation("activation_function")


def _nomic_biases(c: Config) -> frozenset[Matrix]:
    keys: dict[Matrix, str] = {"gate": "mlp_fc1_bias", "up": "mlp_fc1_bias", "down": "mlp_fc2_bias"}
    return frozenset(matrix for matrix, key in keys.items() if c.flag(key))


def _nomic_own_code(c: Config) -> bool:
    """Files written for the model's own code have GPT-2's keys alone."""
    return "n_embd" in c.keys and "hidden_size" not in c.keys


def _bottleneck(c: Config) -> int:
    return c["intra_bottleneck_size" if c.flag("use_bottleneck") else "hidden_size"]


def _shrunk(key: str) -> Callable[[Config], int]:
    return lambda c: max(1, c[key] // c["channel_shrink_ratio"])


_GROUPED = "its FFN matrices are split into groups, and so hold fewer weights than shown"

FAMILIES = {
    **alike(
        PLAIN.sized(768, 3072, 12),
        *("bert", "bros", "camembert", "data2vec-text", "deberta", "dpr", "ernie", "layoutlm"),
        *("layoutlmv2", "layoutlmv3", "layoutxlm", "longformer", "luke", "markuplm", "mpnet"),
        *("mra", "roberta", "roberta-prelayernorm", "roc_bert", "roformer", "splinter", "tapas"),
        *("vilt", "xlm-roberta", "xmod", "yoso"),
    ),
    "bert-generation": PLAIN.sized(1024, 4096, 24),
    "big_bird": PLAIN.sized(768, 3072, 12, hidden_act="gelu_new"),
    "deberta-v2": PLAIN.sized(1536, 6144, 24),
    "electra": PLAIN.sized(256, 1024, 12),
    "fnet": PLAIN.sized(768, 3072, 12, hidden_act="gelu_new"),
    "jina_embeddings_v3": PLAIN.sized(1024, 4096, 24),
    "megatron-bert": PLAIN.sized(1024, 4096, 24),
    "nystromformer": PLAIN.sized(768, 3072, 12, hidden_act="gelu_new"),
    "rembert": PLAIN.sized(1152, 4608, 32),
    "xlm-roberta-xl": PLAIN.sized(2560, 10240, 36),
    "visual_bert": PLAIN.plus(stack="bypass", layers=1, where="bypass_transformer").sized(
        768, 3072, 12, bypass_transformer=False
    ),
    "tvp": PLAIN.sized(768, 3072, 12).nesting("backbone_config", "resnet"),
    "albert": PLAIN.but(layers="num_hidden_groups", per_layer="inner_group_num")
    .but(uses=lambda c: c["num_hidden_layers"] // c["num_hidden_groups"])
    .sized(4096, 16384, 1, hidden_act="gelu_new", inner_group_num=1, num_hidden_layers=12),
    "canine": PLAIN.plus(stack="initial_char_encoder", layers=1)
    .plus(stack="final_char_encoder", layers=1)
    .sized(768, 3072, 12),
    "convbert": PLAIN.doubting(_GROUPED, when=lambda c: c["num_groups"] > 1).sized(
        768, 3072, 12, num_groups=1
    ),
    "distilbert": PLAIN.renamed(
        d_model="dim", d_ff="hidden_dim", layers="n_layers", activation="activation"
    ).sized(768, 3072, 6, activation="gelu"),
    "esm": PLAIN.but(activation=fixed("gelu"))
    .doubting("its folding trunk is not counted", when=only_in("ForProteinFolding"))
    .sized(768, 3072, 12),
    "esmc": LLAMA.sized(2560, 6912, 80),
    "eurobert": LLAMA.sized(768, 3072, 12),
    "ultrabert": LLAMA.sized(4096, 11008, 32),
    "funnel": PLAIN.but(d_model="d_model", d_ff="d_inner", layers=all_stages("block_sizes"))
    .but(stack="encoder")
    .plus(
        stack="decoder",
        layers=count("num_decoder_layers"),
        where=unless_in("BaseModel", "ForSequenceClassification", "ForMultipleChoice"),
    )
    .sized(768, 3072, None)
    .given(hidden_act="gelu_new", block_sizes=(4, 4, 4), num_decoder_layers=2)
    .aliased(hidden_size="d_model"),
    "gte": GATED.but(biases=frozenset({"down"})).sized(768, 3072, 12, hidden_act="gelu"),
    "ibert": PLAIN.doubting(
        "quant_mode replaces GELU with an integer approximation", "quant_mode"
    ).sized(768, 3072, 12, quant_mode=False),
    "lilt": PLAIN.plus(
        stack="layout", d_model=_shrunk("hidden_size"), d_ff=_shrunk("intermediate_size")
    ).sized(768, 3072, 12, channel_shrink_ratio=4),
    "lxmert": PLAIN.but(layers="l_layers")
    .plus(kind="vision", layers="r_layers")
    .plus(stack="cross", kind="other", layers="x_layers", per_layer=2)
    .sized(768, 3072, 9, r_layers=5, x_layers=5),
    "mobilebert": PLAIN.but(
        d_model=either("true_hidden_size", _bottleneck), per_layer="num_feedforward_networks"
    )
    .sized(None, 512, 24)
    .given(
        hidden_act="relu",
        use_bottleneck=True,
        intra_bottleneck_size=128,
        hidden_size=512,
        num_feedforward_networks=4,
    ),
    "modernbert": LLAMA.but(activation="hidden_activation").sized(
        768, 1152, 22, hidden_activation="gelu"
    ),
    "neomme": LLAMA.but(gated=False).sized(1024, 3584, 17, hidden_act="relu2"),
    "embedding_gemma2_text": GATED.but(activation="hidden_activation").sized(
        512, 2048, 24, hidden_activation="gelu_pytorch_tanh"
    ),
    "nomic_bert": GATED.but(where=lambda c: not _nomic_own_code(c))
    .plus(
        where=_nomic_own_code,
        gated=_nomic_gated,
        activation=_nomic_activation,
        biases=_nomic_biases,
        d_model="n_embd",
        d_ff=_nomic_width,
        layers="n_layer",
    )
    .given(n_layer=12, activation_function="gelu_new", mlp_fc1_bias=True, mlp_fc2_bias=True)
    .doubting("its experts are not counted", when=lambda c: c.count("moe_every_n_layers") > 0)
    .sized(768, 3072, 12),
    "perceiver": PLAIN.but(
        d_model="d_latents", layers="num_self_attends_per_block", uses="num_blocks"
    )
    .but(d_ff=times("self_attention_widening_factor", "d_latents"))
    .plus(
        stack="cross", d_ff=times("cross_attention_widening_factor", "d_latents"), layers=1, uses=1
    )
    .doubting("its task's decoder is not counted", when=only_in("PerceiverFor"))
    .sized(1280, None, 26)
    .given(self_attention_widening_factor=1, num_blocks=1, cross_attention_widening_factor=1),
    "reformer": PLAIN.but(
        d_ff="feed_forward_size",
        layers=either("num_hidden_layers", lambda c: c.length("attn_layers")),
    )
    .sized(256, 512, None)
    .given(hidden_act="relu", attn_layers=("local", "lsh", "local", "lsh", "local", "lsh")),
    "squeezebert": PLAIN.doubting(
        _GROUPED, when=lambda c: c["intermediate_groups"] * c["output_groups"] > 1
    ).sized(768, 3072, 12, intermediate_groups=4, output_groups=4),
}
