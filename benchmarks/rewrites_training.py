"""Train a small language model through Hugging Face's Trainer, with and without the rewrites.

    python benchmarks/rewrites_training.py OUT [--steps 300]

Run it on a GPU. The text is Python's standard library, packed into rows of varying length, and an evaluation
in the middle reads the logits. The rewritten run must follow the baseline as closely as another seed does.
"""

import argparse
import collections
import json
import random
import re
import statistics
import subprocess
import sys
import sysconfig
from pathlib import Path

RUNS = {"baseline": 0, "rewritten": 0, "other seed": 1}
VOCABULARY, WINDOW = 16000, 25


def documents():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [re.findall(r"\w+|\S", file.read_text(errors="ignore")) for file in files]
    common = collections.Counter(word for text in texts for word in text).most_common(VOCABULARY - 1)
    numbers, cuts = {word: at + 1 for at, (word, _) in enumerate(common)}, random.Random(0)
    for text in texts:
        while len(text) > 64:
            length = cuts.randrange(64, 1024)
            yield {"input_ids": [numbers.get(word, 0) for word in text[:length]]}
            text = text[length:]


def train(name, out, steps):
    import torch
    import transformers
    from rewrites import Turns

    import kernlint
    from kernlint.probe.changes.rewrite import REWRITES

    Turns().install()
    if name == "rewritten":
        kernlint.apply(rewrite=list(REWRITES), strict=True)
    transformers.set_seed(RUNS[name])
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=512, intermediate_size=1408, num_hidden_layers=2,
        num_attention_heads=8, num_key_value_heads=4, use_cache=False,
    )  # fmt: skip
    rows = list(documents())
    random.Random(0).shuffle(rows)
    arguments = transformers.TrainingArguments(
        str(out / "trainer"), max_steps=steps, per_device_train_batch_size=16, per_device_eval_batch_size=16,
        learning_rate=1e-3, warmup_steps=20, bf16=True, torch_compile=True, logging_steps=1, seed=RUNS[name],
        eval_strategy="steps", eval_steps=steps // 2, save_strategy="no", report_to=[], disable_tqdm=True,
    )  # fmt: skip

    def accuracy(found):
        counts = found.label_ids[:, 1:] >= 0
        return {"accuracy": (found.predictions[:, :-1] == found.label_ids[:, 1:])[counts].mean()}

    trainer = transformers.Trainer(
        transformers.LlamaForCausalLM(config), arguments, transformers.DataCollatorWithFlattening(),
        rows[64:], rows[:64], compute_metrics=accuracy,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
    )  # fmt: skip
    trainer.train()
    with torch.profiler.profile() as profile:
        trainer.training_step(trainer.model_wrapped, next(iter(trainer.get_train_dataloader())))
    history = trainer.state.log_history
    result = {
        "losses": [entry["loss"] for entry in history if "loss" in entry],
        "evaluations": [
            (each["eval_loss"], each["eval_accuracy"]) for each in history if "eval_loss" in each
        ],
        "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
        "custom ops": sorted(
            event.key for event in profile.key_averages() if event.key.startswith("kernlint::")
        ),
    }
    (out / f"{name}.json").write_text(json.dumps(result))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return train(options.one, options.out, options.steps)
    options.out.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, __file__, options.out, "--steps", str(options.steps), "--one"]
    for child in [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL) for name in RUNS]:
        child.wait()
    curves = {}
    for name in RUNS:
        result = json.loads((options.out / f"{name}.json").read_text())
        losses = result.pop("losses")
        curves[name] = [statistics.mean(losses[at : at + WINDOW]) for at in range(0, len(losses), WINDOW)]
        print(f"{name}: {' '.join(f'{loss:.3f}' for loss in curves[name])}\n  {result}")
    gaps = {
        name: max(abs(a - b) for a, b in zip(curves[name], curves["baseline"], strict=True)) for name in RUNS
    }
    print(f"Largest gap: rewritten {gaps['rewritten']:.4f}, another seed {gaps['other seed']:.4f}")
    return not gaps["rewritten"] <= gaps["other seed"]


if __name__ == "__main__":
    sys.exit(main())
