"""Write tests/local/reference.json: what transformers computes for the model that the tests use.

Run it in an environment of its own that has torch and transformers; Waypost needs neither.
"""

import json
from pathlib import Path

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURNS = [
    ("system", "You answer questions about rivers in plain, short sentences."),
    ("user", "The Danube is 2,850 km long.\n\nWhich sea does it reach, and does it pass Győr?"),
]
STEPS, TOP = 24, 10

tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
messages = [{"role": role, "content": text} for role, text in TURNS]
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

tokens, steps = list(prompt), []
with torch.no_grad():
    for _ in range(STEPS):
        best = model(torch.tensor([tokens])).logits[0, -1].topk(TOP)
        steps.append({"tokens": best.indices.tolist(), "logits": [round(x, 3) for x in best.values.tolist()]})
        tokens.append(steps[-1]["tokens"][0])

made_with = f"transformers {transformers.__version__}, torch {torch.__version__}, float32"
reference = {"model": MODEL, "made_with": made_with, "turns": TURNS, "prompt": prompt, "steps": steps}
(Path(__file__).parent.parent / "tests/local/reference.json").write_text(json.dumps(reference) + "\n")
