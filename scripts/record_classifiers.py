"""Make a tiny sequence classifier of each family with seeded weights, and record transformers' answers.

    pip install torch transformers==5.27.1
    python scripts/record_classifiers.py crates/model/tests/fixtures/classifiers

Each family gets a folder named after its model_type. That also receives expected.json, which the tests of the
model crate and of the command line read.
"""

import argparse
import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

# A model, a tokenizer or a pipeline of transformers. The script is type-checked where that is not installed.
Loaded = Any

PAD, EOS, BOS = range(3)
SPECIAL_TOKENS = ["<pad>", "<eos>", "<bos>"]
MERGES = [("Ġ", "t"), ("h", "e"), ("t", "he"), ("a", "t"), ("Ġ", "c"), ("Ġc", "at")]
PROMPTS = ["the cat sat", "What a dull film!", "café at 9, ok?"]

GPT2_SHAPE = {"n_embd": 32, "n_inner": 64, "n_layer": 2, "n_head": 2, "n_positions": 64}
LLAMA_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 64,
}
# Against 1 for a matrix that keeps its input's variance. Probabilities are then uneven, but not 0 or 1.
HEAD_GAIN = 1.5
# Small beside what the blocks add, so that the answer depends on more than the last token.
EMBEDDING_DEVIATION = 0.5
# Of a norm's gain around 1, and of a bias.
JITTER = 0.2
# The least distance of a logit from one that changes the answer, so that no test meets a near tie.
LEAD = 0.5


@dataclass(frozen=True)
class Fixture:
    settings: dict[str, Any]
    # What the tokenizer makes of a text, which is $A.
    framing: str = "$A"
    chat_template: str | None = None


def named(*labels: str) -> dict[str, Any]:
    return {"id2label": dict(enumerate(labels)), "label2id": {label: at for at, label in enumerate(labels)}}


FIXTURES = {
    "gpt2": Fixture(GPT2_SHAPE | named("negative", "neutral", "positive") | {"pad_token_id": EOS}),
    # Two default labels, which config.json leaves out. The head skips the appended token, which is padding.
    "llama": Fixture(LLAMA_SHAPE | {"pad_token_id": EOS}, framing="<bos> $A <eos>"),
    # Enough labels that their ids sort differently as texts.
    "mistral": Fixture(LLAMA_SHAPE | named(*"ABCDEFGHIJKL") | {"sliding_window": 8}, framing="<bos> $A"),
    "qwen2": Fixture(
        LLAMA_SHAPE
        | named("billing", "delivery", "refund", "urgent")
        | {"problem_type": "multi_label_classification", "pad_token_id": PAD}
    ),
    # One label, as in a reward model, and a chat template that the pipeline does not apply.
    "qwen3": Fixture(
        LLAMA_SHAPE | named("helpful") | {"pad_token_id": PAD},
        chat_template="{% for message in messages %}<bos>{{ message.content }}<eos>{% endfor %}",
    ),
    # The appended token is not the padding, so the head reads it.
    "gemma": Fixture(LLAMA_SHAPE | named("low", "medium", "high"), framing="<bos> $A <eos>"),
}


def make_tokenizer(fixture: Fixture) -> Loaded:
    """Byte-level byte-pair encoding, with the same vocabulary for every family."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokens = [*SPECIAL_TOKENS, *alphabet, *(left + right for left, right in MERGES)]
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({token: at for at, token in enumerate(tokens)}, MERGES)
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=fixture.framing, special_tokens=[("<eos>", EOS), ("<bos>", BOS)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<bos>",
        eos_token="<eos>",
        unk_token="<eos>",
        pad_token=SPECIAL_TOKENS[fixture.settings.get("pad_token_id", PAD)],
        chat_template=fixture.chat_template,
    )


def randomise(model: Loaded, seed: int) -> None:
    """Gives every weight a value that bfloat16 holds."""
    generator = torch.Generator().manual_seed(seed)
    family, hidden_size = model.config.model_type, model.config.hidden_size
    for name, weight in model.named_parameters():
        mean = 0.0
        if weight.dim() == 1:
            # Gemma adds the 1 to a norm's gain itself.
            mean, deviation = float(name.endswith("weight") and family != "gemma"), JITTER
        elif name == "score.weight":
            deviation = HEAD_GAIN / hidden_size**0.5
        elif any(part in name for part in ("embed_tokens", "wte", "wpe")):
            deviation = EMBEDDING_DEVIATION / (hidden_size**0.5 if family == "gemma" else 1.0)
        else:
            deviation = weight.shape[0 if family == "gpt2" else 1] ** -0.5
        weight.copy_(weight.normal_(mean, deviation, generator=generator).bfloat16())


def has_clear_answers(model: Loaded, tokenizer: Loaded) -> bool:
    """Whether no prompt is near a tie, and the prompts do not all get the same answer."""
    has_sigmoid = model.config.num_labels == 1 or model.config.problem_type == "multi_label_classification"
    answers = set()
    for prompt in PROMPTS:
        logits = model(torch.tensor([tokenizer(prompt)["input_ids"]])).logits[0].tolist()
        best, *others = sorted(logits, reverse=True)
        if any(best - other < LEAD for other in others) or (has_sigmoid and min(map(abs, logits)) < LEAD):
            return False
        answers.add(logits.index(best) if others else best > 0)
    return len(answers) > 1


def save(family: str, fixture: Fixture, folder: Path) -> None:
    tokenizer = make_tokenizer(fixture)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), bos_token_id=BOS, eos_token_id=EOS, **fixture.settings
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for seed in itertools.count():
        randomise(model, seed)
        if has_clear_answers(model, tokenizer):
            break
    tokenizer.save_pretrained(folder)
    model.to(torch.bfloat16).save_pretrained(folder)


def record_case(pipeline: Loaded, labels: list[str], prompt: str) -> dict[str, Any]:
    def scores(**options: str) -> list[float]:
        by_label = {entry["label"]: entry["score"] for entry in pipeline(prompt, top_k=None, **options)}
        return [round(by_label[label], 6) for label in labels]

    ids, logits = pipeline.preprocess(prompt)["input_ids"], scores(function_to_apply="none")
    # The position that the head read is found from its result, and not by a copy of transformers' rule.
    everywhere = pipeline.model.score(pipeline.model.base_model(ids).last_hidden_state[0])
    return {
        "prompt": prompt,
        "prompt_ids": ids[0].tolist(),
        "position": (everywhere - torch.tensor(logits)).norm(dim=1).argmin().item(),
        "label": pipeline(prompt)[0]["label"],
        "logits": logits,
        "probabilities": scores(),
    }


def record(folder: Path) -> None:
    pipeline = transformers.pipeline("text-classification", str(folder), dtype=torch.float32, device="cpu")
    config = pipeline.model.config
    labels = [config.id2label[at] for at in range(config.num_labels)]
    expected = {
        "transformers": transformers.__version__,
        "labels": labels,
        "pad_token_id": config.pad_token_id,
        "cases": [record_case(pipeline, labels, prompt) for prompt in PROMPTS],
    }
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.set_grad_enabled(False)
    for family, fixture in FIXTURES.items():
        save(family, fixture, folder / family)
        record(folder / family)


if __name__ == "__main__":
    main()
