"""Encoders against Transformers and sentence-transformers: tiny random ones, and MiniLM."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from peft import PeftModel
from safetensors.numpy import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

from reference import cosine
from tiny import VOCAB_SIZE, write_tokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The last text exceeds ModernBERT's window and MPNet's largest distance bucket.
TEXTS = ["The Parcel never came", "a", "Quiz: why do 12 foxes jump? " * 7]
SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
}
SPECIAL_TOKENS = {"bos_token_id": 1, "cls_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
CONFIGS = {
    "bert": ("bert", {}),
    "roberta": ("roberta", {"type_vocab_size": 1}),
    "xlm-roberta": ("xlm-roberta", {"hidden_act": "gelu_new"}),
    "camembert": ("camembert", {}),
    "distilbert": ("distilbert", {"hidden_dim": 80}),
    "mpnet": ("mpnet", {}),
    "modernbert": ("modernbert", SPECIAL_TOKENS | {"local_attention": 16}),
    "modernbert-biases": (
        "modernbert",
        SPECIAL_TOKENS | {"norm_bias": True, "attention_bias": True, "mlp_bias": True},
    ),
}


def write_encoder(directory, name, model_class=transformers.AutoModelForMaskedLM):
    """Every parameter is random, so that a skipped bias or norm changes the vectors."""
    model_type, settings = CONFIGS[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = model_class.from_config(config, attn_implementation="eager").eval()
    for parameter_name, parameter in model.named_parameters():
        is_gain = "norm" in parameter_name.lower() and parameter_name.endswith("weight")
        deviation = 1 if "relative_attention_bias" in parameter_name else 0.15
        torch.nn.init.normal_(parameter, float(is_gain), deviation)
    model.save_pretrained(directory)
    # MPNet's padding token is always 1, and it gives that token no position.
    write_tokenizer(directory, "</s> $A </s>" if name == "mpnet" else "<s> $A </s>")
    tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return model.base_model


def compute_mean_states(model, directory, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    with torch.no_grad():
        outputs = [model(torch.tensor([tokenizer.encode(text)])) for text in texts]
    return np.stack([output.last_hidden_state[0].mean(0) for output in outputs])


@pytest.fixture(scope="module", params=CONFIGS)
def encoder(request, tmp_path_factory):
    """A directory, and Transformers' mean-pooled vectors of TEXTS."""
    directory = tmp_path_factory.mktemp(request.param)
    return directory, compute_mean_states(write_encoder(directory, request.param), directory, TEXTS)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bert")
    write_encoder(directory, "bert", transformers.AutoModel)
    return directory


@pytest.mark.parametrize(
    ("precision", "min_cosine"), [("f32", 0.999999), ("bf16", 0.9995), ("int8", 0.999)]
)
def test_cpu_backend_matches_transformers(encoder, embed, precision, min_cosine):
    directory, expected = encoder
    assert cosine(embed(directory, TEXTS, precision=precision), expected).min() >= min_cosine


@pytest.mark.parametrize(("precision", "min_cosine"), [("f32", 0.999999), ("bf16", 0.999)])
def test_torch_backend_matches_transformers(encoder, embed, precision, min_cosine):
    directory, expected = encoder
    vectors = embed(directory, TEXTS, "--device", "torch-cpu", precision=precision)
    assert cosine(vectors, expected).min() >= min_cosine


def test_int8_bytes_do_not_depend_on_batch(encoder, embed):
    directory, _ = encoder
    together = embed(directory, TEXTS, precision="int8")
    reordered = embed(directory, ["some text to search", TEXTS[2]], precision="int8")
    assert together[2].tobytes() == reordered[1].tobytes()


def test_tensorflow_norm_names_load(bert, embed, tmp_path):
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True)
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(bert / "model.safetensors").items()
    }
    save_file(renamed, tmp_path / "model.safetensors")
    assert np.array_equal(embed(tmp_path, TEXTS), embed(bert, TEXTS))


@pytest.mark.parametrize("pooling", ["cls", "mean", "max"])
@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_published_pooling_prompts_and_lowercasing_match(embed, tmp_path, family, pooling):
    write_encoder(tmp_path / "base", family, transformers.AutoModel)
    modules = [Transformer(str(tmp_path / "base")), Pooling(48, pooling)]
    prompts = {"query": "Query: ", "document": "passage: "}
    SentenceTransformer(modules=modules, prompts=prompts, device="cpu").save(
        str(tmp_path), create_model_card=False
    )
    settings = {"max_seq_length": 40, "do_lower_case": True}
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps(settings))
    model = SentenceTransformer(str(tmp_path), device="cpu")

    assert cosine(embed(tmp_path, TEXTS), model.encode_document(TEXTS)).min() >= 0.999999
    queries = embed(tmp_path, TEXTS, "--as", "query")
    assert cosine(queries, model.encode_query(TEXTS)).min() >= 0.999999


def test_value_aggregation_averages_value_projections(bert, embed):
    model = transformers.AutoModel.from_pretrained(bert)
    values = []
    for layer in model.encoder.layer[1:]:
        layer.attention.self.value.register_forward_hook(
            lambda module, inputs, output: values.append(output[0].mean(0))
        )
    compute_mean_states(model, bert, TEXTS[:1])
    vector = embed(bert, TEXTS[:1], "--method", "va", "--layers", "1-2")[0]
    assert cosine(vector, torch.stack(values).mean(0)) >= 0.999999


@pytest.mark.parametrize("options", [[], ["--method", "va"], ["--method", "auto"]])
def test_instruction_is_rejected_with_a_model_that_follows_one(bert, forevec, options):
    process = forevec("embed", "--text=a", "-m", bert, "-i", "Why?", *options, status=2)
    assert "cannot follow an instruction" in process.stderr
    assert "SmolLM2-360M-Instruct" in process.stderr


def test_embedding_with_a_reranker_is_rejected(bert, forevec, tmp_path):
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True)
    config = json.loads((bert / "config.json").read_text())
    config |= {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "forevec rerank" in forevec("embed", "--text=a", "-m", tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("family", "tuning"),
    [("bert", "full"), ("distilbert", "lora"), ("mpnet", "lora"), ("modernbert", "full")],
)
def test_contrastive_training_saves_what_transformers_loads(
    forevec, embed, tmp_path, family, tuning
):
    base, output, rows = tmp_path / "base", tmp_path / "output", tmp_path / "rows.json"
    model = write_encoder(base, family, transformers.AutoModel)
    before = compute_mean_states(model, base, TEXTS)
    rows.write_text(json.dumps([{"query": f"q {n}", "positive": f"{n} a"} for n in range(20)]))
    options = ["--tuning", tuning, "--steps", 3, "--batch-size", 4, "--learning-rate", 0.01]
    forevec("train", "contrastive", rows, "-m", base, "-o", output, "--warm-up", 0, *options)

    if tuning == "lora":
        trained = PeftModel.from_pretrained(model, output).merge_and_unload()
    else:
        trained = transformers.AutoModel.from_pretrained(output)
    expected = compute_mean_states(trained.eval(), base, TEXTS)
    assert cosine(before, expected).max() < 0.9999
    assert cosine(embed(output, TEXTS), expected).min() >= 0.999999


def test_minilm_matches_sentence_transformers(embed):
    texts = [
        "How do I reset my password?",
        "Ünïcödé, 今天天气很好 and emoji 🙂\x07\tafter a tab",
        " ",
        "x" * 150 + " is one unknown word",
        "The river rose overnight, and the lower fields lay under brown water. " * 120,
    ]
    expected = SentenceTransformer(MINILM, device="cpu").encode(texts)
    assert cosine(embed(MINILM, texts), expected).min() >= 0.99999
    cosines = cosine(embed(MINILM, texts, precision="int8"), expected)
    assert cosines.mean() >= 0.999
    assert cosines.min() >= 0.995
