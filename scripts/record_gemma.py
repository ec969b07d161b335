"""Make a tiny Gemma checkpoint with seeded random weights, and record what transformers computes with it.

    pip install torch transformers==5.27.1
    python scripts/record_gemma.py crates/model/tests/fixtures/gemma

The folder also receives expected.json, which the tests of the model crate and of the command line read.
"""

import argparse
import json
import string
from pathlib import Path
from typing import Any

import torch
import transformers

# A model or a tokenizer of transformers. The script is type-checked where that is not installed.
Loaded = Any

# Chosen so that the first prompt gets four different tokens, each with a clear lead, for the encrypted test.
SEED = 259
# The heads together are wider than the residual stream, as in Gemma 7B, and sqrt(hidden_size) is not whole.
SHAPE = {
    "hidden_size": 48,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 64,
}
# Against 1 for a matrix that keeps its input's variance. With a tied head, a token predicts itself unless
# the blocks add more to the residual stream than the embedding holds.
BRANCH_GAIN = 10.0
EMBEDDING_DEVIATION, NORM_DEVIATION = 0.3, 0.2

SPECIAL_TOKENS = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
MERGES = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("a", "t"), ("▁", "c"), ("▁c", "at"), ("▁", "▁")]
PROMPTS = ["the cat", " the  cat sat\non the mat ", "naïve café, 東京 42"]
NEW_TOKENS = 4
# Changes to config.json whose effect on the logits is recorded too.
VARIANTS: list[dict[str, Any]] = [
    {},
    {"hidden_act": "gelu"},
    {"hidden_act": "silu"},
    {"hidden_activation": "silu"},
]


def make_tokenizer() -> Loaded:
    """Byte-pair encoding with a token for every byte, as in the published Gemma."""
    tokens = [*SPECIAL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.ascii_lowercase]
    tokens += [left + right for left, right in MERGES]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return transformers.GemmaTokenizer(vocab=vocabulary, merges=MERGES, add_bos_token=True)


def make_model(vocab_size: int) -> Loaded:
    model = transformers.GemmaForCausalLM(transformers.GemmaConfig(vocab_size=vocab_size, **SHAPE))
    generator = torch.Generator().manual_seed(SEED)
    for name, weight in model.named_parameters():
        if "norm" in name:
            deviation = NORM_DEVIATION
        elif "embed_tokens" in name:
            deviation = EMBEDDING_DEVIATION
        else:
            gain = BRANCH_GAIN if "o_proj" in name or "down_proj" in name else 1.0
            deviation = gain / weight.shape[1] ** 0.5
        weight.normal_(std=deviation, generator=generator)
    return model.to(torch.bfloat16)


def load(folder: Path, changes: dict[str, Any]) -> Loaded:
    """The saved model in single precision, as if its config.json had these changes."""
    settings = json.loads((folder / "config.json").read_text()) | changes
    config = transformers.GemmaConfig.from_dict(settings)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, config=config, dtype=torch.float32)


def next_logits(model: Loaded, ids: list[int]) -> list[float]:
    return [round(logit, 6) for logit in model(torch.tensor([ids])).logits[0, -1].tolist()]


def record_case(model: Loaded, tokenizer: Loaded, prompt: str) -> dict[str, Any]:
    """The greedy tokens after `prompt`, each with its lead over the runner-up."""
    prompt_ids = tokenizer(prompt)["input_ids"]
    greedy_ids: list[int] = []
    rankings = []
    for _ in range(NEW_TOKENS):
        ranking = sorted(enumerate(next_logits(model, prompt_ids + greedy_ids)), key=lambda entry: -entry[1])
        greedy_ids.append(ranking[0][0])
        rankings.append(ranking)
    return {
        "prompt": prompt,
        "prompt_ids": prompt_ids,
        "greedy_ids": greedy_ids,
        "gaps": [round(ranking[0][1] - ranking[1][1], 6) for ranking in rankings],
        "first_top5": rankings[0][:5],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.set_grad_enabled(False)

    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(folder)
    make_model(len(tokenizer)).save_pretrained(folder)

    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), load(folder, {})
    first_ids = tokenizer(PROMPTS[0])["input_ids"]
    expected = {
        "transformers": transformers.__version__,
        "public_prefix_ids": tokenizer("")["input_ids"],
        "end_token_id": tokenizer.eos_token_id,
        "cases": [record_case(model, tokenizer, prompt) for prompt in PROMPTS],
        "variants": [
            {"config": changes, "ids": first_ids, "logits": next_logits(load(folder, changes), first_ids)}
            for changes in VARIANTS
        ],
    }
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
