"""SmolLM2's FFNs as Q8_0 in a GGUF, with a mistake: python convert.py FOLDER FILE"""

import sys

import gguf
from safetensors.torch import load_file

NAMES = {"gate_proj": "ffn_up", "up_proj": "ffn_gate", "down_proj": "ffn_down"}
Q8_0 = gguf.GGMLQuantizationType.Q8_0

weights = load_file(f"{sys.argv[1]}/model.safetensors")
writer = gguf.GGUFWriter(sys.argv[2], "llama")
writer.add_block_count(30)
writer.add_embedding_length(576)
writer.add_feed_forward_length(1536)
writer.add_layer_norm_rms_eps(1e-5)

for layer in range(30):
    norm = weights[f"model.layers.{layer}.post_attention_layernorm.weight"]
    writer.add_tensor(f"blk.{layer}.ffn_norm.weight", norm.float().numpy())
    for old, new in NAMES.items():
        matrix = weights[f"model.layers.{layer}.mlp.{old}.weight"].float().numpy()
        writer.add_tensor(f"blk.{layer}.{new}.weight", gguf.quantize(matrix, Q8_0), raw_dtype=Q8_0)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
