"""Train the bundled model and write it in Hugging Face's GPT-2 file layout.

    pip install jax numpy safetensors "tokenizers<1"
    python scripts/train_bundled.py tinyshakespeare.txt crates/model/bundled

The folder also receives expected.json: this script's own greedy output and held-out loss from the
saved half-precision weights, which the Rust forward pass is tested against.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

# A NumPy or JAX array. The script is type-checked where neither is installed.
Array = Any
Weights = dict[str, Array]

VOCABULARY, POSITIONS, WIDTH, LAYERS, HEADS = 1024, 256, 128, 2, 4
NORM_EPSILON = 1e-5
BOUNDARY, BOUNDARY_ID = "<|endoftext|>", 0
HELD_OUT_SHARE = 0.1

BATCH = 8
WARMUP_STEPS = 30
# The corpus is small enough to be learnt by heart. Tuned, like the step count, by the held-out loss.
DROPOUT = 0.1
NO_DROPOUT = np.ones(1 + 2 * LAYERS, np.float32)
MUON_RATE, MUON_MOMENTUM, MUON_DECAY = 0.012, 0.93, 0.15
ADAM_RATE, ADAM_BETAS, EMBEDDING_DECAY = 0.005, (0.9, 0.99), 0.1

PROMPTS = ["ROMEO:", "To be, or not to be", "First Citizen:\nWe are", "naïve café, 東京 42"]


def train_tokenizer(text: str) -> Tokenizer:
    """Byte-level BPE with all 256 bytes in its alphabet, so that any text can be encoded."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[BOUNDARY],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def initial_weights(rng: np.random.Generator) -> Weights:
    """Tensors under their checkpoint names. Matrices are [inputs, outputs]."""
    weights: Weights = {
        "wte.weight": rng.normal(0, 0.05, (VOCABULARY, WIDTH)),
        "wpe.weight": np.zeros((POSITIONS, WIDTH)),
    }
    # Sinusoids make "the previous token" a linear map from the first step on.
    angles = np.outer(np.arange(POSITIONS), np.geomspace(2.0, 0.01, WIDTH // 8))
    weights["wpe.weight"][:, : WIDTH // 4] = 0.1 * np.hstack([np.sin(angles), np.cos(angles)])
    norms = ["ln_f"] + [f"h.{layer}.ln_{i}" for layer in range(LAYERS) for i in (1, 2)]
    for name in norms:
        weights[f"{name}.weight"] = np.ones(WIDTH)
        weights[f"{name}.bias"] = np.zeros(WIDTH)
    for layer in range(LAYERS):
        for name, inputs, outputs, deviation in [
            ("attn.c_attn", WIDTH, 3 * WIDTH, 0.04),
            ("attn.c_proj", WIDTH, WIDTH, 0.005),
            ("mlp.c_fc", WIDTH, 4 * WIDTH, 0.04),
            ("mlp.c_proj", 4 * WIDTH, WIDTH, 0.005),
        ]:
            weights[f"h.{layer}.{name}.weight"] = rng.normal(0, deviation, (inputs, outputs))
            weights[f"h.{layer}.{name}.bias"] = np.zeros(outputs)
    return {name: jnp.asarray(value, jnp.float32) for name, value in weights.items()}


def forward(weights: Weights, ids: Array, kept: Array = NO_DROPOUT) -> Array:
    """GPT-2 on one sequence: ids [n] to logits [n, vocabulary].

    `kept` holds the dropout factors of each term that joins the residual stream.
    """
    n = ids.shape[0]

    def norm(x: Array, name: str) -> Array:
        x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + NORM_EPSILON)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x: Array, name: str) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    mask = np.triu(np.full((n, n), -1e9, np.float32), 1)
    x = kept[0] * (weights["wte.weight"][ids] + weights["wpe.weight"][:n])
    for layer in range(LAYERS):
        h = f"h.{layer}"
        packed = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        query, key, value = packed.reshape(n, 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = (query / math.sqrt(WIDTH // HEADS)) @ key.transpose(0, 2, 1) + mask
        attended = (jax.nn.softmax(scores) @ value).transpose(1, 0, 2).reshape(n, WIDTH)
        x = x + kept[2 * layer + 1] * linear(attended, f"{h}.attn.c_proj")
        hidden = jax.nn.gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate=True)
        x = x + kept[2 * layer + 2] * linear(hidden, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def window_loss(weights: Weights, window: Array, kept: Array = NO_DROPOUT) -> Array:
    """Mean loss over a window of text that follows the start token."""
    ids = jnp.concatenate([jnp.array([BOUNDARY_ID]), window[:-1]])
    log_probabilities = jax.nn.log_softmax(forward(weights, ids, kept))
    return -jnp.take_along_axis(log_probabilities, window[:, None], 1).mean()


def orthogonalise(matrix: Array) -> Array:
    """Muon's quintic Newton-Schulz iteration, which moves every singular value near to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (jnp.linalg.norm(matrix) + 1e-9)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.7750 * gram) @ x
    return x


def update(
    state: tuple[Weights, Weights, Weights], batch: tuple[Array, Array], step: Array, schedule: Array
) -> tuple[tuple[Weights, Weights, Weights], Array]:
    """One step on (weights, mean gradients, mean squares): Muon for the layers' matrices, else AdamW."""
    weights, means, squares = (dict(part) for part in state)

    # One window at a time keeps the activations in the processor's cache.
    def accumulate(total: Weights, example: tuple[Array, Array]) -> tuple[Weights, Array]:
        window, keep = example
        loss, gradients = jax.value_and_grad(window_loss)(state[0], window, keep / (1 - DROPOUT))
        return {name: total[name] + gradients[name] / BATCH for name in total}, loss

    gradients, losses = jax.lax.scan(accumulate, jax.tree.map(jnp.zeros_like, weights), batch)
    for name, gradient in gradients.items():
        if name.startswith("h.") and gradient.ndim == 2:
            means[name] = MUON_MOMENTUM * means[name] + gradient
            change = orthogonalise(gradient + MUON_MOMENTUM * means[name])
            change *= math.sqrt(max(1, gradient.shape[1] / gradient.shape[0]))
            rate, decay = MUON_RATE, MUON_DECAY
        else:
            first, second = ADAM_BETAS
            means[name] = first * means[name] + (1 - first) * gradient
            squares[name] = second * squares[name] + (1 - second) * gradient**2
            deviation = jnp.sqrt(squares[name] / (1 - second**step))
            change = means[name] / (1 - first**step) / (deviation + 1e-9)
            rate, decay = ADAM_RATE, EMBEDDING_DECAY if gradient.ndim == 2 else 0.0
        weights[name] -= schedule * rate * (change + decay * weights[name])
    return (weights, means, squares), losses.mean()


def held_out_loss(weights: Weights, ids: Array) -> float:
    """Mean loss in nats a token, over consecutive whole windows."""
    windows = ids[: len(ids) // POSITIONS * POSITIONS].reshape(-1, POSITIONS)
    loss = jax.jit(window_loss)
    return float(np.mean([float(loss(weights, window)) for window in windows]))


def train(ids: Array, speech_starts: Array, steps: int, rng: np.random.Generator) -> Weights:
    """Train on windows that open where a speech does, as most prompts do, or anywhere."""
    weights = initial_weights(rng)
    zeros = jax.tree.map(jnp.zeros_like, weights)
    state, compiled, losses = (weights, zeros, zeros), jax.jit(update), []
    speech_starts = speech_starts[speech_starts <= len(ids) - POSITIONS]
    for step in range(1, steps + 1):
        anywhere = rng.integers(0, len(ids) - POSITIONS, BATCH - BATCH // 4)
        starts = np.concatenate([rng.choice(speech_starts, BATCH // 4), anywhere])
        schedule = min(step / WARMUP_STEPS, 1.0, (1 - (step - 1) / steps) / 0.7)
        windows = ids[starts[:, None] + np.arange(POSITIONS)]
        keep = rng.random((BATCH, len(NO_DROPOUT), POSITIONS, WIDTH), np.float32) >= DROPOUT
        state, loss = compiled(state, (windows, keep), float(step), schedule)
        losses.append(float(loss))
        if step % 20 == 0:
            print(f"step {step}: loss {np.mean(losses[-20:]):.3f}, {time.process_time():.0f} s", flush=True)
    return state[0]


def next_logits(weights: Weights, ids: list[int]) -> Array:
    """The logits after `ids`. Padding is invisible under the causal mask and avoids recompiling."""
    padded = np.array(ids + [0] * (POSITIONS - len(ids)))
    return np.asarray(jax.jit(forward)(weights, padded)[len(ids) - 1], np.float64)


def greedy_case(weights: Weights, tokenizer: Tokenizer, prompt: str) -> dict[str, Any]:
    """Sixteen greedy tokens, each one's lead over the runner-up, and the first step's best five."""
    prompt_ids = [BOUNDARY_ID, *tokenizer.encode(prompt).ids]
    ranked = next_logits(weights, prompt_ids)
    top = [[int(i), round(float(ranked[i]), 5)] for i in np.argsort(-ranked)[:5]]
    greedy: list[int] = []
    gaps = []
    for _ in range(16):
        logits = next_logits(weights, prompt_ids + greedy)
        best, runner_up = np.argsort(-logits)[:2]
        greedy.append(int(best))
        gaps.append(round(float(logits[best] - logits[runner_up]), 5))
    return {
        "prompt": prompt,
        "prompt_ids": prompt_ids,
        "greedy_ids": greedy,
        "text": tokenizer.decode(greedy),
        "gaps": gaps,
        "first_top5": top,
    }


def sample(weights: Weights, tokenizer: Tokenizer, rng: np.random.Generator) -> str:
    """A hundred tokens after the first prompt, at temperature 0.7."""
    ids = [BOUNDARY_ID, *tokenizer.encode(PROMPTS[0]).ids]
    for _ in range(100):
        ids.append(int(np.argmax(next_logits(weights, ids) + 0.7 * rng.gumbel(size=VOCABULARY))))
    return str(tokenizer.decode(ids))


def save(folder: Path, weights: Weights, tokenizer: Tokenizer, loss: float) -> None:
    """Write the checkpoint, its expected output and its held-out loss."""
    config = {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "vocab_size": VOCABULARY,
        "n_positions": POSITIONS,
        "n_embd": WIDTH,
        "n_layer": LAYERS,
        "n_head": HEADS,
        "layer_norm_epsilon": NORM_EPSILON,
        "bos_token_id": BOUNDARY_ID,
        "eos_token_id": BOUNDARY_ID,
        "tie_word_embeddings": True,
        "dtype": "float16",
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tensors = {f"transformer.{name}": np.asarray(value, np.float16) for name, value in weights.items()}
    save_file(tensors, str(folder / "model.safetensors"), metadata={"format": "pt"})
    cases = ",\n".join(json.dumps(greedy_case(weights, tokenizer, prompt)) for prompt in PROMPTS)
    header = (
        f'"public_prefix_ids": [{BOUNDARY_ID}], "end_token_id": {BOUNDARY_ID}, "held_out_loss": {loss:.4f}'
    )
    (folder / "expected.json").write_text(f'{{{header}, "cases": [\n{cases}\n]}}\n', encoding="utf-8")


def main() -> None:
    """Train, save, and report the held-out loss and a sample."""
    parser = argparse.ArgumentParser(description="Train the bundled model.")
    parser.add_argument("text", type=Path, help="Tiny Shakespeare, as one text file")
    parser.add_argument("folder", type=Path, help="where to write the checkpoint")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)

    text = arguments.text.read_text(encoding="utf-8")
    split = text.index("\n\n", int(len(text) * (1 - HELD_OUT_SHARE))) + 2
    tokenizer = train_tokenizer(text[:split])
    encoding = tokenizer.encode(text[:split])
    speech_starts = [i for i, (at, _) in enumerate(encoding.offsets) if text[at - 2 : at] == "\n\n"]
    weights = train(np.array(encoding.ids), np.array(speech_starts), arguments.steps, rng)

    # Everything below describes the weights as they are stored.
    weights = {name: value.astype(jnp.float16).astype(jnp.float32) for name, value in weights.items()}
    held_out = np.array(tokenizer.encode(text[split:]).ids)
    loss = held_out_loss(weights, held_out)
    save(arguments.folder, weights, tokenizer, loss)
    scored = tokenizer.decode(held_out[: len(held_out) // POSITIONS * POSITIONS].tolist())
    per_character = loss * (len(held_out) // POSITIONS * POSITIONS) / len(scored)
    print(f"{len(encoding.ids)} training tokens, {len(held_out)} held out")
    print(f"held-out loss: {loss:.3f} nats a token, {per_character:.3f} a character")
    print(sample(weights, tokenizer, rng))


if __name__ == "__main__":
    main()
