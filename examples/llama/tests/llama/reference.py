"""Prints reference.txt: a prompt, and how transformers continues it in f32."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each token of its continuation leads the next by over 0.7, far beyond bf16's error.
PROMPT = "The planets of the solar system are Mercury, Venus,"

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
prompt = tokenizer(PROMPT, return_tensors="pt")
tokens = model.generate(**prompt, max_new_tokens=12, do_sample=False)
print(PROMPT)
print(tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :], skip_special_tokens=True))
