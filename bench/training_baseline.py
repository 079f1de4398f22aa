"""InstEmb in Transformers and PEFT.

Usage: `training_baseline.py MODEL ROWS LOG PRECISION THREADS DEVICE SETTINGS`.

It has no vocabulary projection and no cache. Padding is on the right, so attention needs no mask.
"""

import json
import sys
import time
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import dropout, normalize
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer


class InstEmb:
    def __init__(self, directory: str, dtype: Any, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.tokenizer = AutoTokenizer.from_pretrained(directory)
        base = AutoModel.from_pretrained(directory, dtype=dtype, attn_implementation="sdpa")
        lora = LoraConfig(
            r=settings["rank"], lora_alpha=settings["alpha"], target_modules="all-linear"
        )
        self.model = get_peft_model(base, lora).train()
        self.embeddings = base.get_input_embeddings()
        initial_embeddings = (
            self.embeddings.weight.float().mean(0).repeat(settings["look-ahead"], 1)
        )
        self.look_ahead = torch.nn.Parameter(initial_embeddings)
        for name, module in base.named_modules():
            if name.endswith(("o_proj", "attn.c_proj")):
                module.register_forward_hook(self.apply_dropout)

    def apply_dropout(self, _module: Any, _inputs: Any, output: Any) -> Any:
        return dropout(output, self.settings["dropout"], training=torch.is_grad_enabled())

    def run(self, sequences: list[list[int]], *suffix_embeddings: Any) -> Any:
        inputs = [
            torch.cat([self.embeddings(torch.tensor(ids)), *suffix_embeddings]) for ids in sequences
        ]
        padded_inputs = pad_sequence(inputs, batch_first=True).to(self.embeddings.weight.dtype)
        return self.model(inputs_embeds=padded_inputs, use_cache=False).last_hidden_state.float()

    def compute_states(self, rows: tuple[dict[str, str], ...]) -> tuple[Any, Any]:
        """Returns the four views of each example and the errors at the look-ahead positions."""
        settings = self.settings

        def encode(template: str, column: str) -> Any:
            texts = [settings[template].format(text=row[column], **row) for row in rows]
            return self.tokenizer(texts).input_ids

        prompts, output_only_ids = encode("template", "input"), encode("output-template", "output")
        outputs = self.tokenizer([row["output"] for row in rows], add_special_tokens=False)
        outputs = [ids[: settings["look-ahead"]] for ids in outputs.input_ids]
        with torch.no_grad(), self.model.disable_adapter():
            teacher = self.run([a + b for a, b in zip(prompts, outputs, strict=True)])
        first, second = self.run(prompts, self.look_ahead), self.run(prompts, self.look_ahead)

        def get_last_states(states: Any, sequences: list[list[int]]) -> Any:
            return states[range(len(rows)), [len(ids) - 1 for ids in sequences]]

        views = [get_last_states(states, prompts) for states in (first, second, teacher)]
        views.append(get_last_states(self.run(output_only_ids), output_only_ids))
        examples = [index for index, ids in enumerate(outputs) for _ in ids]
        positions = [len(prompts[i]) + j for i, ids in enumerate(outputs) for j in range(len(ids))]
        return torch.cat(views), first[examples, positions] - teacher[examples, positions]

    def compute_loss(self, rows: tuple[dict[str, str], ...], views: Any, errors: Any) -> Any:
        def make_equality_mask(keys: list[Any]) -> Any:
            return torch.tensor([[a == b for b in keys] for a in keys]).repeat(4, 4)

        is_positive = make_equality_mask(list(range(len(rows)))).fill_diagonal_(False)
        is_duplicate = make_equality_mask([(row["input"], row["instruction"]) for row in rows])
        is_duplicate |= make_equality_mask([row["output"].lower() for row in rows])
        unit_views = normalize(views, dim=1)
        scores = (unit_views @ unit_views.T / self.settings["temperature"]).masked_fill(
            is_duplicate & ~is_positive, -torch.inf
        )
        contrastive = -scores.log_softmax(1)[is_positive].mean()
        return contrastive + self.settings["distill-weight"] * errors.square().mean()


def main(
    model: str, table: str, log: str, precision: str, thread_count: str, device: str, options: str
) -> None:
    torch.set_num_thread_count(int(thread_count))
    torch.set_default_device(device)
    settings = json.loads(options)
    student = InstEmb(model, torch.bfloat16 if precision == "bf16" else torch.float32, settings)
    adapter = [parameter for parameter in student.model.parameters() if parameter.requires_grad]
    groups = [
        {"params": adapter, "lr": settings["learning-rate"]},
        {"params": [student.look_ahead], "lr": settings["look-ahead-rate"]},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)

    lines = []
    rows = map(json.loads, Path(table).read_text().splitlines())
    for batch in batched(rows, settings["batch-size"]):
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            states = student.compute_states(batch)
        loss = student.compute_loss(batch, *states)
        loss.backward()
        torch.nn.utils.clip_grad_norm_([*adapter, student.look_ahead], settings["clip"])
        optimizer.step()
        optimizer.zero_grad()
        lines.append(json.dumps({"loss": loss.item(), "seconds": time.perf_counter()}))
    Path(log).write_text("\n".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
