"""What the names of a checkpoint's modules mean. They suggest a structure; shapes decide it."""

import re
from collections import defaultdict
from typing import Literal

from msgspec import Struct

from glucli.ffn import words
from glucli.ffn.model import Matrix
from glucli.ffn.traits import FusedOrder
from glucli.ffn.words import mentions


class Naming(Struct, frozen=True):
    """The ends of the names of one unit's modules, under a common parent."""

    gate: str | None
    up: str
    """It holds the gate too when it has twice the outputs that `down` has inputs."""
    down: str
    order: FusedOrder | None = None
    """Of gate and up when they are fused; None if the names don't settle it."""
    fused: bool = False
    """The name itself says that `up` holds both."""
    input_first: tuple[Matrix, ...] = ()
    """Matrices that are always stored as [in, out]."""
    either_way: bool = False
    """Some files store all its matrices as [in, out]. Stacked experts always may."""
    flattened: Literal["routed", "rows"] | None = None
    """Experts lie end to end in one matrix: as many as the router scores, or one a row."""
    shares_down: bool = False
    """`down` takes the attention's output first, and then the FFN's."""

    @property
    def names(self) -> dict[Matrix, str]:
        gate: dict[Matrix, str] = {"gate": self.gate} if self.gate else {}
        return gate | {"up": self.up, "down": self.down}


def _pair(up: str, down: str, order: FusedOrder | None = None) -> Naming:
    return Naming(None, up, down, order)


def _fused(up: str, down: str, order: FusedOrder = "gate-first") -> Naming:
    return Naming(None, up, down, order, fused=True)


_ALL: tuple[Matrix, ...] = ("gate", "up", "down")
GATE_PROJ_AS_UP = _pair("gate_proj", "down_proj")
"""Only where a family's traits say so: in any other, the unit has lost its up projection."""

# Where several namings fit, the one with more names wins, and then the earlier one.
NAMINGS = (
    Naming("gate_proj", "up_proj", "down_proj"),  # Llama and most of transformers
    _pair("up_proj", "down_proj"),  # Nemotron, Arcee, MPT
    _fused("gate_up_proj", "down_proj"),  # Phi-3, GLM, stacked experts
    _fused("up_gate_proj", "down_proj", "up-first"),  # GTE
    Naming("linear_gate", "up_proj", "down_proj"),  # HY v4
    GATE_PROJ_AS_UP,
    Naming("w1", "w3", "w2"),  # Meta, Mistral, Mixtral, InternLM 2
    Naming("w1", "w2", "w3"),  # xformers
    Naming("w2", "w1", "c_proj"),  # Qwen 1
    Naming("w1", "v1", "w2", input_first=("down",), flattened="routed"),  # DBRX
    _pair("w1", "w2"),  # Molmo's vision tower
    Naming(  # MegaBlocks
        None, "experts.mlp.w1", "experts.mlp.w2", input_first=("down",), flattened="routed"
    ),
    Naming("w1_EFD", "w3_EFD", "w2_EDF"),  # torchtitan's experts
    _pair("w12", "w3", "gate-first"),  # DINOv2, xformers
    _fused("w13", "w2"),  # vLLM, torchtitan, Inkling
    _fused("w13_dn", "w2_md", "interleaved"),  # Inkling
    _fused("shared_w13", "shared_w2", "interleaved"),
    _fused("weights_in", "weights_out"),  # DINOv2 in transformers
    _pair("dense_h_to_4h", "dense_4h_to_h", "gate-first"),  # GPT-NeoX, Falcon, ChatGLM
    _pair("linear_fc1", "linear_fc2", "gate-first"),  # Megatron
    _pair("linear1", "linear2"),  # torch.nn.TransformerEncoderLayer, conformers
    _pair("ff_proj", "ff_out", "up-first"),  # OLMo, Molmo
    Naming("ff_proj", "up_proj", "ff_out"),  # OLMo's Llama block, LLaDA
    Naming("wi_0", "wi_1", "wo"),  # T5 1.1
    _pair("wi", "wo"),  # T5
    _pair("Wi", "Wo", "gate-first"),  # ModernBERT
    _pair("input_linear", "output_linear", "gate-first"),  # Granite MoE, JetMoE
    _pair("fc1", "fc2"),  # OPT, BART, Whisper, CLIP, timm
    Naming("fc1", "fc3", "fc2"),  # dots' vision tower
    _fused("fc1.proj", "fc2", "up-first"),  # CLVP
    _pair("fc0", "fc1"),  # Kimi's vision tower
    Naming("fc1_g", "fc1_x", "fc2"),  # timm
    Naming("fc12", "fc11", "fc2"),  # Nomic BERT
    Naming("fc_1", "fc_2", "proj"),  # litgpt
    _pair("fc", "proj"),
    Naming(None, "c_fc", "c_proj", either_way=True),  # GPT-2, nanoGPT
    Naming("c_fc2", "c_fc", "c_proj", either_way=True),  # Jais
    Naming("c_fc_0", "c_fc_1", "c_proj"),  # EXAONE 3
    Naming("c_fc1", "c_fc2", "c_proj"),  # lit-llama
    _pair("fc_in", "fc_out"),  # GPT-J
    _pair("intermediate.dense", "output.dense"),  # BERT, ViT
    _pair("intermediate_query.dense", "output_query.dense"),  # Q-Former
    _pair("layout_intermediate.dense", "layout_output.dense"),  # LiLT
    _pair("lang_inter.dense", "lang_output.dense"),  # LXMERT
    _pair("visn_inter.dense", "visn_output.dense"),
    _pair("intermediate.conv1d", "output.conv1d"),  # SqueezeBERT
    _pair("dense1", "dense2"),  # SegFormer, Perceiver
    _pair("pwconv1", "pwconv2"),  # ConvNeXt
    _pair("pointwise_conv1", "pointwise_conv2"),
    _pair("output.conv1", "output.conv2"),  # PoolFormer
    _pair("ffn.conv1.convolution", "ffn.conv2.convolution"),  # MobileViT v2
    _pair("linear_up", "linear_down"),  # LeViT
    _pair("mlp.proj_in", "mlp.proj_out"),  # SAM 2. A UNet's wrap whole transformer blocks.
    _pair("ff0", "ff1"),  # TimesFM 2.5
    _pair("ff.0", "ff.3"),  # PatchTST
    *(  # x-transformers, where a norm after the activation shifts the numbers
        naming
        for down in ("ff.2", "ff.3")
        for naming in (_pair("ff.0.0", down), _fused("ff.0.proj", down, "up-first"))
    ),
    _pair("mlp.layers.0", "mlp.layers.1"),  # D-FINE
    _pair("intermediate_dense", "output_dense"),  # wav2vec 2.0
    _pair("intermediate", "output"),  # ProphetNet
    _pair("dense.dense", "output.dense"),  # Reformer
    _pair("ffn", "ffn_output"),  # ALBERT
    _pair("lin1", "lin2"),  # DistilBERT, XLM, SAM
    _pair("linear_1", "linear_2"),  # Funnel
    _pair("layer_1", "layer_2"),  # XLNet
    _pair("ffw_layer_1", "ffw_layer_2"),  # Gemma's audio tower
    _pair("dense_in", "dense_out"),  # NeMo
    _pair("proj_1", "proj_2", "gate-first"),  # OpenELM
    _pair("linear_in", "linear_out", "gate-first"),  # Moshi
    _pair("net.0.proj", "net.2", "up-first"),  # diffusers
    Naming(None, "proj_mlp", "proj_out", shares_down=True),  # Flux's single-stream blocks
    _pair("net.0", "net.3"),  # NeMo
    _pair("ffn.0", "ffn.2"),  # CTRL
    _pair("mlp.0", "mlp.2"),  # OpenAI's Whisper
    _pair("mlp.0", "mlp.3"),  # torchvision
    _pair("feed_forward.key", "feed_forward.value"),  # RWKV in transformers
    _pair("ffn.key", "ffn.value"),  # RWKV
    Naming("w_in.w_0", "w_in.w_1", "w_out"),  # CPM-Ant
    Naming("proj_up_gate", "proj_up", "proj_down"),  # xLSTM
    _fused("proj_up_gate_z", "proj_down"),
    Naming("gate", "up", "down"),
    _pair("up", "down"),  # Ergo
    Naming(None, "shared_up_proj", "shared_down_proj", input_first=_ALL),
    _pair("gate_and_up_projs", "down_projs", "gate-first"),  # NeMo AutoModel
    _fused("gate_up_projs", "down_projs", "interleaved"),  # gpt-oss with its experts apart
    _fused("mlp1", "mlp2", "interleaved"),  # gpt-oss as OpenAI stores it
    Naming(None, "down_embed", "up_embed", input_first=("down",), flattened="rows"),  # Doge
    Naming(  # Llama 4 as Meta stores it
        "moe_w_in_eD_F", "moe_w_swiglu_eD_F", "moe_w_out_eF_D", input_first=_ALL, flattened="routed"
    ),
    Naming("w_in_shared_FD", "w_swiglu_FD", "w_out_shared_DF"),
    *(  # GGUF
        naming
        for end in ("", "_exps", "_shexp", "_chexps")
        for naming in (
            Naming(f"ffn_gate{end}", f"ffn_up{end}", f"ffn_down{end}"),
            _pair(f"ffn_up{end}", f"ffn_down{end}", "gate-first"),
        )
    ),
    _pair("ffn_down", "ffn_up"),  # Early vision files exchanged the names.
    _fused("ffn_gate_up_exps", "ffn_down_exps"),
    _pair("channel_mix_key", "channel_mix_value"),
)

_VAGUE_NAMES = """c_proj output.dense dense.dense linear_1 linear_2 proj_1 proj_2 proj_out"""
_VAGUE = frozenset(_VAGUE_NAMES.split())


# Swin's blocks.3, Funnel's 3, MobileViT's transformer.layer.3; not T5's layer.1 or mlp.layers.0.
_NESTED = re.compile(
    r"(?:(?:(?!mlp|ffn)[a-z_]+\.){0,3}"
    r"(?:[a-z_]{0,20}blocks?|layers|attentions|stage|(?<=\.)layer)\.)?([0-9]{1,9})\."
)


def leaf(name: str) -> str:
    return name.rpartition(".")[2]


def parent_of(name: str) -> str:
    """Return all before the last part, with its dot."""
    return name[: name.rfind(".") + 1]


def names_router(name: str) -> bool:
    named = f".{name.lower()}".endswith(words.ROUTERS + words.INPUT_FIRST_ROUTERS)
    return named and not mentions(name, words.ATTENTION)


def is_ffn_place(parent: str, up: str) -> bool:
    """Two matrices called fc1 and fc2 can as well be a squeeze-and-excitation block."""
    inner = unnested(parent)[1]
    return not inner or mentions(f".{inner}{up}", words.FFN_PLACE)


def unnested(name: str) -> tuple[tuple[int, ...], str]:
    """Split a name within a stage into the numbers of its layer there, and the rest."""
    numbers: list[int] = []
    start = 0
    while found := _NESTED.match(name, start):
        numbers.append(int(found[1]))
        start = found.end()
    return tuple(numbers), name[start:]


def is_distinctive(name: str) -> bool:
    """Tell whether a naming's name means an FFN matrix wherever it stands, as fc1 does."""
    return not name.isalpha() and name not in _VAGUE


def _by_leaf() -> dict[str, list[tuple[Naming, Matrix, str]]]:
    found = defaultdict(list)
    for naming in NAMINGS:
        for matrix, name in naming.names.items():
            found[leaf(name)].append((naming, matrix, name))
    return dict(found)


RANKS = {naming: rank for rank, naming in enumerate(NAMINGS)}
BY_LEAF = _by_leaf()
"""From the last part of a module's name, to each naming's name that ends in it."""
