"""Count a config's FFN parameters by building the model with transformers."""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(sys.argv[1]))
print(sum(weight.numel() for name, weight in model.named_parameters() if ".mlp." in name))
