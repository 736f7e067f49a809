"""Continues a text with GPT-2, in plain NumPy style, and compares the speed with NumPy's.

    pip install ".[gpt2]"
    python examples/gpt2.py "The lighthouse keeper opened the door and"

One source serves both: `np` is either `ops` or `numpy`. The first run downloads 350 MB of weights.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import fusers
import ops

MODEL = "distilbert/distilgpt2"
PROMPT = "The lighthouse keeper opened the door and"


def load(name: str) -> tuple[dict[str, Any], dict[str, numpy.ndarray], Any]:
    """The settings, weights and tokenizer in a folder, or else of that model on the hub."""

    def locate(file: str) -> Path:
        return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))

    config = json.loads(locate("config.json").read_text("utf-8"))
    if config.get("model_type") != "gpt2":
        raise ValueError(f"expected a model of type 'gpt2', got {config.get('model_type')!r}")
    stored = load_file(locate("model.safetensors"))
    weights = {key.removeprefix("transformer."): value for key, value in stored.items()}
    tokenizer = Tokenizer.from_str(locate("tokenizer.json").read_text("utf-8"))
    # From tokenizers 1.0, only a compiled tokenizer encodes. transformers needs an older release.
    return config, weights, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


class GPT2:
    """A model that remembers the keys and values of the tokens that it has been given."""

    def __init__(self, np: ModuleType, config: dict[str, Any], weights: dict[str, Any]) -> None:
        self.np, self.heads, self.epsilon = np, config["n_head"], config["layer_norm_epsilon"]
        self.weights = {name: np.asarray(value, "float32") for name, value in weights.items()}
        self.head_width = config["n_embd"] // self.heads
        shape = (self.heads, config["n_positions"], self.head_width)
        self.keys = [np.zeros(shape, "float32") for _ in range(config["n_layer"])]
        self.values = [np.zeros(shape, "float32") for _ in range(config["n_layer"])]
        self.seen = 0

    def linear(self, name: str, x: Any) -> Any:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def normalise(self, name: str, x: Any) -> Any:
        x = x - x.mean(axis=-1, keepdims=True)
        x = x / self.np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.epsilon)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, layer: int, x: Any) -> Any:
        np, keys, values = self.np, self.keys[layer], self.values[layer]
        start, stop = self.seen, self.seen + len(x)
        packed = self.linear(f"h.{layer}.attn.c_attn", x).reshape(len(x), 3, self.heads, -1)
        queries, keys[:, start:stop], values[:, start:stop] = packed.transpose(1, 2, 0, 3)
        scores = queries @ keys[:, :stop].transpose(0, 2, 1) * self.head_width**-0.5
        if len(x) > 1:
            scores = np.where(np.arange(stop) > np.arange(start, stop)[:, None], -np.inf, scores)
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = odds / odds.sum(axis=-1, keepdims=True) @ values[:, :stop]
        return self.linear(f"h.{layer}.attn.c_proj", mixed.transpose(1, 0, 2).reshape(x.shape))

    def feed_forward(self, layer: int, x: Any) -> Any:
        x = self.linear(f"h.{layer}.mlp.c_fc", x)
        x = 0.5 * x * (1 + self.np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
        return self.linear(f"h.{layer}.mlp.c_proj", x)

    def __call__(self, tokens: list[int]) -> Any:
        """The logits of the token that comes after these, and after all those seen before."""
        embedding, stop = self.weights["wte.weight"], self.seen + len(tokens)
        x = embedding[tokens] + self.weights["wpe.weight"][self.seen : stop]
        for layer in range(len(self.keys)):
            x += self.attend(layer, self.normalise(f"h.{layer}.ln_1", x))
            x += self.feed_forward(layer, self.normalise(f"h.{layer}.ln_2", x))
        self.seen = stop
        return embedding @ self.normalise("ln_f", x[-1])


def generate(model: GPT2, prompt: list[int], count: int, temperature: float = 0) -> Iterator[int]:
    """Draws each token from the 40 likeliest. At temperature 0 that is always the likeliest."""
    rng, tokens = numpy.random.default_rng(0), prompt
    model.seen = 0
    for _ in range(count):
        logits = numpy.asarray(model(tokens))
        likeliest = numpy.argpartition(logits, -40)[-40:]
        noisy = logits[likeliest] + temperature * rng.gumbel(size=40)
        tokens = [int(likeliest[noisy.argmax()])]
        yield tokens[0]


def compare(models: dict[str, GPT2], prompt: list[int], count: int = 200, reads: int = 5) -> None:
    """Prints the median rates of reading the prompt, and of one long generation after it.

    The models take turns at each token, so that other load on the machine hits them alike.
    """

    def take_turns(steps: int) -> numpy.ndarray:
        streams = [generate(model, prompt, steps) for model in models.values()]
        seconds = numpy.zeros((steps, len(streams)))
        for step, place in numpy.ndindex(seconds.shape):
            start = time.perf_counter()
            next(streams[place])
            seconds[step, place] = time.perf_counter() - start
        fusers.wait_for_compiles()
        return seconds

    reading = len(prompt) / numpy.median([take_turns(1)[0] for _ in range(reads)], axis=0)
    writing = 1 / numpy.median(take_turns(count + 1)[1:], axis=0)
    print(f"\n{'tokens per second':20}{f'prompt of {len(prompt)}':>16}{'generation':>12}")
    for name, read, written in zip(models, reading, writing, strict=True):
        print(f"{name:20}{read:16.0f}{written:12.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=60, help="how many to add at most")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--no-timing", action="store_true", help="skip the comparison with NumPy")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be at least 1, and --temperature at least 0")
    try:
        config, weights, tokenizer = load(options.model)
    except (OSError, ValueError, EntryNotFoundError) as error:
        parser.error(f"--model {options.model}: {error}")
    prompt = tokenizer.encode(options.prompt).ids or [config["bos_token_id"]]
    if len(prompt) + options.tokens > config["n_positions"]:
        parser.error(
            f"the model holds {config['n_positions']} tokens, and the prompt has {len(prompt)}; "
            "shorten it, or lower --tokens"
        )

    model, tokens = GPT2(ops, config, weights), list(prompt)
    for token in generate(model, prompt, options.tokens, options.temperature):
        if token == config["eos_token_id"]:
            break
        tokens.append(token)
    print(tokenizer.decode(tokens))
    if not options.no_timing:
        compare({"NumPy": GPT2(numpy, config, weights), "ops": model}, (tokens * 256)[:256])


if __name__ == "__main__":
    main()
