"""The objectives of `forevec train` in Transformers and PEFT, one sequence at a time."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy, kl_div, normalize

from reference import get_attention_projections

MASK_WINDOW_COUNT = 1 << 18


def hash_words(state, *words):
    """The dropout hash defined in docs/gpu.md, vectorized."""

    def mix_bits(x):
        x = x + np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
        return x ^ (x >> 31)

    state = np.array([state], dtype=np.uint64)
    for word in words:
        state = mix_bits(mix_bits(state) ^ np.asarray(word, dtype=np.uint64))
    return state


@dataclass
class Settings:
    seed: int = 3
    dropout: float = 0.1
    temperature: float = 0.2
    distill: str = "mse"
    distill_weight: float = 0.5
    views: str = "1,2,3,4"
    look_ahead: int = 5
    restate: float = 0
    answer_weight: float = 0
    tuning: str = "lora"
    modules: str = "all"
    rank: int = 4
    alpha: float = 12
    learning_rate: float = 3e-3
    look_ahead_rate: float = 1e-2
    weight_decay: float = 0.1
    clip: float = 0.5
    # Far above f32 rounding error, which Adam would otherwise amplify where a gradient is 0.
    epsilon: float = 1e-4


class Student:
    """The causal language model being trained. `parameters` uses forevec's parameter names."""

    def __init__(self, model, settings, initial_parameters):
        self.settings = settings
        self.teacher = model
        self.model = copy.deepcopy(model)
        self.decoder = self.model.base_model
        if settings.tuning == "lora":
            targets = [
                name.removesuffix(".lora_A.weight")
                for name in initial_parameters
                if "lora_A" in name
            ]
            config = LoraConfig(
                r=settings.rank,
                lora_alpha=settings.alpha,
                target_modules=targets,
                fan_in_fan_out=model.config.model_type == "gpt2",
            )
            get_peft_model(self.model, config)
        named_parameters = {
            name.replace(".default", ""): x for name, x in self.decoder.named_parameters()
        }
        if "look_ahead" in initial_parameters:
            named_parameters["look_ahead"] = torch.nn.Parameter(
                torch.tensor(initial_parameters["look_ahead"])
            )
        self.parameters = {name: named_parameters[name] for name in initial_parameters}
        for name, parameter in self.parameters.items():
            if "lora_A" in name:
                parameter.data = torch.tensor(initial_parameters[name])

        uniform_samples = (
            hash_words(settings.seed, np.arange(MASK_WINDOW_COUNT + model.config.hidden_size)) >> 40
        ) / 2**24
        factors = (uniform_samples >= np.float32(settings.dropout)) / (1 - settings.dropout)
        self.masks = torch.tensor(factors).float().unfold(0, model.config.hidden_size, 1)
        for layer, (value, width, output) in enumerate(get_attention_projections(self.decoder)):
            value.register_forward_hook(self._value_hook(width))
            output.register_forward_hook(self._output_hook(layer))

    def _value_hook(self, width):
        return lambda module, inputs, output: self.sites["value"].append(output[0, :, -width:])

    def _output_hook(self, layer):
        def hook(module, inputs, output):
            keys = hash_words(self.settings.seed, *self.key, layer, np.arange(output.shape[1]))
            output = output * self.masks[(keys % MASK_WINDOW_COUNT).astype(int)]
            self.sites["attention"].append(inputs[0][0])
            self.sites["aligned"].append(output[0])
            return output

        return hook

    def run(self, ids, key, look_ahead=False):
        """Returns the states by site and layer, and the logits. `key` is (step, example, view)."""
        self.key = key
        self.sites = {"value": [], "attention": [], "aligned": []}
        inputs = self.model.get_input_embeddings()(torch.tensor(ids))
        if look_ahead:
            inputs = torch.cat([inputs, self.parameters["look_ahead"]])
        result = self.model(inputs_embeds=inputs[None], output_hidden_states=True, use_cache=False)
        return self.sites | {"hidden": [x[0] for x in result.hidden_states[1:]]}, result.logits[0]

    def train(self, compute_loss, batches):
        """Yields each step's loss and unclipped gradients."""
        settings = self.settings
        groups = [
            {"params": [parameter], "lr": settings.look_ahead_rate, "weight_decay": 0}
            if name == "look_ahead"
            else {
                "params": [parameter],
                "weight_decay": settings.weight_decay * (parameter.ndim > 1),
            }
            for name, parameter in self.parameters.items()
        ]
        optimizer = torch.optim.AdamW(groups, settings.learning_rate, eps=settings.epsilon)
        for step, batch in enumerate(batches):
            loss = compute_loss(self, step, batch)
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            for name, parameter in self.parameters.items():
                parameter.grad = gradients[name].clone()
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), settings.clip)
            optimizer.step()
            yield loss.item(), gradients


def compute_instemb_loss(student, step, batch):
    """Each example has an `id` and the token lists `prompt`, `output` and `output_only`."""
    settings = student.settings
    enabled_views = [int(view) for view in settings.views.split(",")]
    views, distillation_terms, answer_terms = [], [], []

    def pool_view(states, anchor):
        if not settings.answer_weight:
            return states[anchor]
        return (states[anchor] + states[anchor + 1 :].mean(0)) / 2

    for example in batch:
        anchor = len(example.prompt) - 1
        output = example.output[: settings.look_ahead]
        first, logits = student.run(example.prompt, (step, example.id, 1), look_ahead=True)
        second, _ = student.run(example.prompt, (step, example.id, 2), look_ahead=True)
        output_only, _ = student.run(example.output_only, (step, example.id, 4))
        with torch.no_grad():
            teacher_output = student.teacher(
                torch.tensor([example.prompt + output]), output_hidden_states=True
            )
        states, targets = first["hidden"][-1], teacher_output.hidden_states[-1][0]
        tensors = [
            pool_view(states, anchor),
            pool_view(second["hidden"][-1], anchor),
            targets[anchor],
            output_only["hidden"][-1][-1],
        ]
        views += [(example, normalize(tensors[view - 1], dim=0)) for view in enabled_views]
        answer_terms.append(cross_entropy(logits[anchor], torch.tensor(output[0])))

        for position in range(anchor + 1, anchor + 1 + len(output)):
            if settings.distill == "mse":
                distillation_terms.append((states[position] - targets[position]).square().mean())
            else:
                target_distribution = teacher_output.logits[0, position].softmax(0)
                distillation_terms.append(
                    kl_div(logits[position].log_softmax(0), target_distribution, reduction="sum")
                )

    def is_positive_pair(a, b):
        return a.output == b.output if settings.answer_weight else a is b

    def is_negative_pair(a, b):
        return a.prompt != b.prompt and a.output != b.output

    losses = []
    for example, z in views:
        others = [(other, z @ x / settings.temperature) for other, x in views if x is not z]
        positives = [score for other, score in others if is_positive_pair(other, example)]
        negatives = [score for other, score in others if is_negative_pair(other, example)]
        total = torch.stack(positives + negatives).logsumexp(0)
        losses += [total - score for score in positives]
    return (
        torch.stack(losses).mean()
        + settings.distill_weight * torch.stack(distillation_terms).mean()
        + settings.answer_weight * torch.stack(answer_terms).mean()
    )


def make_contrastive_loss(site, layers, positions):
    """Each example has an `id` and `texts`: the tokens of the query, positive and negatives."""

    def compute_loss(student, step, batch):
        def embed(example, index):
            sites, _ = student.run(example.texts[index], (step, example.id, index + 1))
            states = torch.stack([sites[site][layer][positions] for layer in layers])
            return normalize(states.mean((0, 1)), dim=0)

        documents = [
            (example, index, embed(example, index))
            for example in batch
            for index in range(1, len(example.texts))
        ]
        losses = []
        for example in batch:
            relevant_texts = [
                other.texts[1] for other in batch if other.texts[0] == example.texts[0]
            ]
            candidates = [z for other, index, z in documents if other is example and index == 1]
            candidates += [
                z for other, index, z in documents if other.texts[index] not in relevant_texts
            ]
            scores = torch.stack(candidates) @ embed(example, 0) / student.settings.temperature
            losses.append(-scores.log_softmax(0)[0])
        return torch.stack(losses).mean()

    return compute_loss


def compute_answer_loss(student, step, batch):
    """An example has an `id`, and the tokens `prompt` and `output`."""
    logits, labels = [], []
    for example in batch:
        _, tensors = student.run(example.prompt + example.output, (step, example.id, 1))
        logits.append(tensors[len(example.prompt) - 1 : -1])
        labels += example.output
    return cross_entropy(torch.cat(logits), torch.tensor(labels))
