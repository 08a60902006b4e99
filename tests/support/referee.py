"""Build a model with transformers on the meta device, and find its FFNs without glu's help.

Names only say which matrices belong together. Shapes give the widths and the gating, and the
activation is told by running the module's own code on probe values.
"""

import copy
import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from unittest import mock

import torch
import transformers
from torch import nn
from transformers.initialization import no_init_weights
from transformers.pytorch_utils import Conv1D

from tests.support.activation_probe import activation_of

# The matrices that enter the hidden layer, then the one that leaves it. First match wins.
NAMINGS = [
    names.split()
    for names in (
        "gate_proj up_proj down_proj",
        "gate_up_proj down_proj",
        "up_proj down_proj",
        "w1 w3 w2",
        "w1 v1 w2",
        "wi_0 wi_1 wo",
        "wi wo",
        "Wi Wo",
        "fc1 fc3 fc2",
        "fc1 fc2",
        "linear_fc1 linear_fc2",
        "c_fc c_proj",
        "fc_in fc_out",
        "dense_h_to_4h dense_4h_to_h",
        "lin1 lin2",
        "linear1 linear2",
        "linear_1 linear_2",
        "layer_1 layer_2",
        "ffw_layer_1 ffw_layer_2",
        "weights_in weights_out",
        "input_linear output_linear",
        "intermediate_dense output_dense",
        "intermediate.dense output.dense",
        "intermediate_query.dense output_query.dense",
        "layout_intermediate.dense layout_output.dense",
        "lang_inter.dense lang_output.dense",
        "visn_inter.dense visn_output.dense",
        "intermediate output",
        "dense1 dense2",
        "pwconv1 pwconv2",
        "pointwise_conv1 pointwise_conv2",
        "point_wise_conv1 point_wise_conv2",
        "fc1.proj fc2",
        "gate_proj down_proj",
        "intermediate.conv1d output.conv1d",
        "linear_up linear_down",
        "ff.0 ff.3",
        "dense.dense output.dense",
        "ffn ffn_output",
        "ffn.0 ffn.2",
        "proj_up_gate proj_up proj_down",
        "w_in.w_0 w_in.w_1 w_out",
    )
]
# These also name what is no FFN, so they count only in a module whose own name suggests one.
VAGUE_NAMINGS = [
    names.split()
    for names in (
        "in_proj out_proj",
        "proj_in proj_out",
        "layers.0 layers.1",
        "conv1 conv2",
        "conv1.convolution conv2.convolution",
        "key value",
    )
]
FFN_MODULES = ("mlp", "ffn", "feed_forward", "output")
# What has an FFN's shape, but is not a layer's FFN.
NOT_AN_FFN = re.compile(
    r"""
    head\b(?!.*svtr) | classifier | pool(?!former) | query_features                # Task heads.
    | project | merger | connector | aligner | resampler | qformer | spatial_perceiver  # Bridges.
    | patch_embeddings                                                       # Input stems.
    | adapt[eo]r | prompts_generator | self_conditioning | downsample\. | node_update  # Add-ons.
    | router | (?<!prelayer)norm\b | self_attention\.experts                  # Within other parts.
    | \.conv(_module)?$ | fuser | local_representation                       # Convolution modules.
    """,
    re.VERBOSE,
)


class Shape(NamedTuple):
    """What equal units have in common."""

    gated: bool
    d_model: int
    d_ff: int
    activation: str | None


@dataclass
class Truth:
    units: Counter
    """How many units there are of each Shape."""
    params: int
    """Their weights and biases."""
    active_params: int | None
    total_params: int
    paths: dict
    """The first module of each Shape, to show in a failure."""


class Matrix(NamedTuple):
    module: nn.Module | None
    weight: torch.Tensor
    bias: torch.Tensor | None

    @property
    def params(self):
        return self.weight.numel() + (0 if self.bias is None else self.bias.numel())


def load_config(config):
    """Read a config.json's contents as from_pretrained would."""
    config_class = transformers.CONFIG_MAPPING[config["model_type"]]
    # from_dict prints the config for a log, which takes longer than reading it.
    with mock.patch.object(transformers.PreTrainedConfig, "__repr__", object.__repr__):
        return config_class.from_dict(config_class._decode_special_floats(copy.deepcopy(config)))


def build(config):
    """Build the class in a config's `architectures`, with no memory behind its weights."""
    model_class = getattr(transformers, config["architectures"][0])
    # Some classes insist on scipy or natten, which only their loss or their attention would use.
    no_backends = mock.patch(f"{model_class.__module__}.requires_backends", create=True)
    with torch.device("meta"), no_init_weights(), no_backends:
        model = model_class(load_config(config))
    model.tie_weights()
    return model


def referee(config):
    model = build(config)
    truth = Truth(Counter(), 0, 0, sum(p.numel() for p in model.parameters()), {})
    for path, owner, matrices, (count, gated, d_model, d_ff) in find_ffns(model):
        projections = [matrix.module for matrix in matrices]
        shape = Shape(gated, d_model, d_ff, activation_of(owner, projections, gated, d_model))
        params = sum(matrix.params for matrix in matrices)
        truth.units[shape] += count
        truth.paths.setdefault(shape, path)
        truth.params += params
        running = _running(model, path, count)
        if running is None or truth.active_params is None:
            truth.active_params = None
        else:
            truth.active_params += params // count * running
    return truth


def find_ffns(model):
    """Yield each FFN's path, module, matrices and sizes. Tied weights are found once."""
    seen = set()
    for path, owner in model.named_modules():
        for matrices in _matrices(path, owner):
            is_new = id(matrices[-1].weight) not in seen and not NOT_AN_FFN.search(path)
            if is_new and (sizes := _sizes(owner, matrices)):
                seen.add(id(matrices[-1].weight))
                yield path, owner, matrices, sizes


def _matrices(path, owner):
    members = owner._modules.keys() | owner._parameters.keys()
    for names in _namings(frozenset(members), path.endswith(FFN_MODULES)):
        matrices = [_matrix(owner, name) for name in names]
        if all(matrices):
            yield matrices


@cache
def _namings(members, vague_too):
    namings = NAMINGS + (VAGUE_NAMINGS if vague_too else [])
    return [names for names in namings if all(n.partition(".")[0] in members for n in names)]


def _matrix(owner, name):
    member = owner
    for step in name.split("."):
        member = getattr(member, step, None)
    if isinstance(member, nn.Parameter):
        return Matrix(None, member, getattr(owner, f"{name}_bias", None))
    linear = getattr(member, "linear", member)
    weight, bias = getattr(linear, "weight", None), getattr(linear, "bias", None)
    if not isinstance(weight, nn.Parameter) or weight.ndim < 2:
        return None
    return Matrix(member, weight, bias if isinstance(bias, nn.Parameter) else None)


def _stacked(owner, matrix):
    """Return a matrix's shape as (units, out, in)."""
    shape = tuple(matrix.weight.shape)
    if isinstance(matrix.module, Conv1D):
        return 1, shape[1], shape[0]
    if isinstance(matrix.module, nn.modules.conv._ConvNd):
        return 1, shape[0], math.prod(shape[1:])
    if len(shape) == 3 and getattr(owner, "is_transposed", False):
        return shape[0], shape[2], shape[1]
    return shape if len(shape) == 3 else (1, *shape)


def _sizes(owner, matrices):
    """Return the count, gating, d_model and d_ff, or None if the shapes are not an FFN's."""
    *ups, (count, rows, columns) = (_stacked(owner, matrix) for matrix in matrices)
    if hasattr(owner, "v1"):  # DBRX lays its experts end to end.
        return owner.moe_num_experts, True, columns, rows // owner.moe_num_experts
    if ups[0][2] == rows and (entering := sum(up[1] for up in ups)) in (columns, 2 * columns):
        return count, entering != columns, rows, columns
    stack = matrices[-1].weight.ndim == 3
    if stack and ups[0][1] == columns and (entering := sum(u[2] for u in ups)) in (rows, 2 * rows):
        return count, entering != rows, columns, rows
    return None


def _running(model, path, count):
    """Return how many of a module's units a token passes through, if its router tells."""
    numbered = re.search(r"(.*)\.experts\.(?:expert_)?(\d+)$", path)
    if "shared" in path.rpartition(".")[2] or (count == 1 and not numbered):
        return count
    block = model.get_submodule(
        numbered[1] if numbered else re.sub(r"\.(experts.*|\w+)$", "", path)
    )
    if model.config.model_type == "phimoe":  # Its router takes a top_k, and always picks two.
        return min(2, count)
    for module in block.modules():
        for name in ("top_k", "num_experts_per_tok"):
            if isinstance(top_k := getattr(module, name, None), int):
                return int(int(numbered[2]) < top_k) if numbered else min(top_k, count)
    return None
