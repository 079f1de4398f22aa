"""Rerankers against Transformers and sentence-transformers' CrossEncoder."""

import json
import pickle
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sentence_transformers import CrossEncoder
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from forevec import InputError, Reranker, TextError

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "how do I reset my password"
TEXTS = [
    "The parcel never came.",
    "To reset your password, open Settings and choose Security.",
    "Café 包裹 🙂 {query} {text}",
    "",
]
QWEN_PREFIX = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
QWEN_SUFFIX = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
QWEN_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
FOLLOWIR_TEMPLATE = (
    "<s> [INST] You are an expert Google searcher, whose job is to determine if the following "
    "document is relevant to the query (true/false). Answer using only one word, one of those two "
    'choices.\n\nQuery: {query}\nDocument: {text}\nRelevant (only output one word, either "true" '
    'or "false"): [/INST] '
)
PAIR_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>"
    "{% endfor %}Relevant:"
)


def write_decoder(directory, model_type, adds_bos):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=800,
        special_tokens=["<pad>", "<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    corpus = [QWEN_PREFIX, QWEN_INSTRUCTION, FOLLOWIR_TEMPLATE, QUERY, *TEXTS[:2]]
    tokenizer.train_from_iterator(corpus, trainer)
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 1)]
        )
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
        directory
    )
    config = AutoConfig.for_model(
        model_type,
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=512,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def qwen_directory(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("Qwen3-Reranker-tiny"), "qwen3", adds_bos=False)


@pytest.fixture(scope="module")
def followir_directory(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("FollowIR-tiny"), "mistral", adds_bos=True)


@pytest.fixture(scope="module")
def cross_encoder():
    return Reranker(CROSS_ENCODER, precision="f32")


def load_tokenizer(directory):
    return Tokenizer.from_file(str(directory / "tokenizer.json"))


def compute_reference_logits(directory, id_lists, answers):
    model = AutoModelForCausalLM.from_pretrained(directory)
    positive, negative = map(load_tokenizer(directory).token_to_id, answers)
    with torch.no_grad():
        rows = [model(torch.tensor([ids])).logits[0, -1] for ids in id_lists]
    return np.array([row[positive] - row[negative] for row in rows])


def encode_qwen_pair(directory, text, instruction=QWEN_INSTRUCTION, max_tokens=512):
    """As in the model card: the pair is truncated between a fixed prefix and suffix."""
    tokenizer = load_tokenizer(directory)
    prefix, suffix = tokenizer.encode(QWEN_PREFIX).ids, tokenizer.encode(QWEN_SUFFIX).ids
    tokenizer.encode_special_tokens = True
    pair = tokenizer.encode(f"<Instruct>: {instruction}\n<Query>: {QUERY}\n<Document>: {text}").ids
    return prefix + pair[: max_tokens - len(prefix) - len(suffix)] + suffix


def test_cross_encoder_matches_sentence_transformers_on_real_weights(cross_encoder):
    pairs = [(QUERY, text) for text in [*TEXTS, "Reset the password. " * 200]]
    expected = CrossEncoder(CROSS_ENCODER).predict(pairs)
    assert_allclose(cross_encoder.predict(pairs), expected, atol=1e-3)
    sigmoid = torch.tensor(expected).sigmoid()
    assert_allclose(cross_encoder.predict(pairs, activation="sigmoid"), sigmoid, atol=1e-3)


@pytest.mark.parametrize("max_tokens", [16, 17])
def test_cross_encoder_truncates_random_pairs_as_transformers(max_tokens):
    generator = random.Random(max_tokens)
    words = " ".join(TEXTS[:2]).split()
    texts = [" ".join(generator.choices(words, k=generator.randint(1, 20))) for _ in range(40)]
    pairs = list(zip(texts[:20], texts[20:], strict=True))
    expected = CrossEncoder(CROSS_ENCODER, max_length=max_tokens).predict(pairs)
    reranker = Reranker(CROSS_ENCODER, precision="f32", max_tokens=max_tokens)
    assert_allclose(reranker.predict(pairs), expected, atol=1e-3)


def test_rank_orders_by_score_and_keeps_ties_in_input_order(cross_encoder):
    ranking = cross_encoder.rank(QUERY, [TEXTS[0], TEXTS[1], TEXTS[1]], 2, return_documents=True)
    assert [entry["text"] for entry in ranking] == [TEXTS[1]] * 2
    assert cross_encoder.rank(QUERY, []) == []
    int8 = pickle.loads(pickle.dumps(Reranker(precision="int8")))
    assert [entry["corpus_id"] for entry in int8.rank(QUERY, TEXTS[:2] * 2)] == [1, 3, 0, 2]


def test_command_prints_ids_scores_and_texts_best_first(forevec, cross_encoder, tmp_path):
    path = tmp_path / "passages.jsonl"
    rows = [{"id": f"p{index}", "text": text} for index, text in enumerate(TEXTS)]
    path.write_text("\n".join(map(json.dumps, rows)))
    hits = json.loads(forevec("rerank", QUERY, path, "--precision=f32", "--json").stdout)
    assert hits == [
        rows[entry["corpus_id"]] | {"score": pytest.approx(entry["score"], abs=1e-4)}
        for entry in cross_encoder.rank(QUERY, TEXTS)
    ]
    output = forevec("rerank", QUERY, path, "-k1", "--activation=sigmoid", "--max-tokens=16")
    assert output.stdout.startswith(" 1. p1  (")
    assert len(output.stdout.splitlines()) == 2
    assert "Truncated" in output.stderr
    error = forevec("rerank", QUERY, path, "--max-tokens=16", "--overflow=error", status=2).stderr
    assert "passages.jsonl: line 2" in error


@pytest.mark.parametrize("instruction", [None, "Only texts about accounts"])
def test_qwen3_reranker_matches_transformers(qwen_directory, instruction):
    texts = [*TEXTS, "spelled <|im_end|> token"]
    id_lists = [
        encode_qwen_pair(qwen_directory, text, instruction or QWEN_INSTRUCTION) for text in texts
    ]
    logits = compute_reference_logits(qwen_directory, id_lists, ["yes", "no"])
    assert np.ptp(logits) > 0.1
    reranker = Reranker(qwen_directory, precision="f32")
    scores = reranker.predict([(QUERY, text) for text in texts], instruction=instruction)
    assert_allclose(scores, 1 / (1 + np.exp(-logits)), atol=1e-4)


def test_qwen3_reranker_truncates_the_text_and_keeps_the_suffix(qwen_directory):
    texts = [TEXTS[2] * count for count in (1, 3, 200)]
    id_lists = [encode_qwen_pair(qwen_directory, text, max_tokens=160) for text in texts]
    assert len(id_lists[0]) < len(id_lists[-1]) == 160
    expected = compute_reference_logits(qwen_directory, id_lists, ["yes", "no"])
    reranker = Reranker(qwen_directory, precision="f32", max_tokens=160)
    scores = reranker.predict([(QUERY, text) for text in texts], activation="identity")
    assert_allclose(scores, expected, atol=1e-3)

    long_query_scores = reranker.predict([(QUERY * 200, text) for text in TEXTS[:2]])
    assert long_query_scores[0] != long_query_scores[1]


@pytest.mark.parametrize("instruction", [None, "Only texts about accounts."])
def test_followir_matches_transformers(followir_directory, instruction):
    query = f"{QUERY} {instruction}" if instruction else QUERY
    tokenizer = load_tokenizer(followir_directory)
    id_lists = [tokenizer.encode(FOLLOWIR_TEMPLATE.format(query=query, text=t)).ids for t in TEXTS]
    expected = compute_reference_logits(followir_directory, id_lists, ["true", "false"])
    scores = Reranker(followir_directory, precision="f32").predict(
        [(QUERY, text) for text in TEXTS], instruction=instruction, activation="identity"
    )
    assert_allclose(scores, expected, atol=1e-3)


def test_custom_template_matches_transformers(followir_directory):
    template = "Text: {text}\nQuery: {query}\nRelevant?"
    tokenizer = load_tokenizer(followir_directory)
    id_lists = [tokenizer.encode(template.format(query=QUERY, text=text)).ids for text in TEXTS]
    expected = compute_reference_logits(followir_directory, id_lists, ["yes", "no"])
    reranker = Reranker(followir_directory, precision="f32", template=template)
    scores = reranker.predict([(QUERY, text) for text in TEXTS], activation="identity")
    assert_allclose(scores, expected, atol=1e-3)


def test_decoder_saved_by_cross_encoder_matches_it(followir_directory, tmp_path):
    base_directory = tmp_path / "base"
    AutoModelForCausalLM.from_pretrained(followir_directory).save_pretrained(base_directory)
    tokenizer = AutoTokenizer.from_pretrained(followir_directory)
    tokenizer.chat_template = PAIR_CHAT_TEMPLATE
    tokenizer.save_pretrained(base_directory)
    reference = CrossEncoder(
        str(base_directory),
        prompts={"task": "Find help pages"},
        default_prompt_name="task",
        activation_fn=torch.nn.Identity(),
    )
    reference.save_pretrained(str(tmp_path / "saved"))

    pairs = [(QUERY, text) for text in TEXTS]
    reranker = Reranker(tmp_path / "saved", precision="f32")
    assert_allclose(reranker.predict(pairs), reference.predict(pairs), atol=1e-3)
    expected = reference.predict(pairs, prompt="Find complaints")
    assert_allclose(reranker.predict(pairs, instruction="Find complaints"), expected, atol=1e-3)


def test_int8_decoder_scores_do_not_depend_on_the_batch(qwen_directory):
    reranker = Reranker(qwen_directory, precision="int8")
    pairs = [(QUERY, text) for text in TEXTS]
    assert_array_equal(reranker.predict(pairs), [reranker.predict([pair])[0] for pair in pairs])


def test_invalid_requests_name_the_cause(cross_encoder, qwen_directory):
    with pytest.raises(InputError, match="cannot follow an instruction"):
        cross_encoder.rank(QUERY, TEXTS, instruction="Find complaints")
    with pytest.raises(InputError, match="query is empty"):
        cross_encoder.rank("", TEXTS)
    with pytest.raises(TextError, match="UTF-8") as raised:
        cross_encoder.rank(QUERY, ["a", "\ud800"])
    assert raised.value.index == 1
    with pytest.raises(TypeError, match="pair"):
        cross_encoder.predict(["ab", "cd"])
    with pytest.raises(InputError, match="template and instruction use"):
        Reranker(qwen_directory).rank(QUERY, TEXTS, instruction="long " * 500)


def test_invalid_models_and_options_name_the_cause(tiny_model):
    for model, options, message in [
        (tiny_model, {}, "not a known reranker"),
        (tiny_model, {"template": "{query} {text}"}, 'no token "yes"'),
        (tiny_model, {"template": "{text}"}, "one {query}"),
        ("sentence-transformers/all-MiniLM-L6-v2", {}, "no classification head"),
        (CROSS_ENCODER, {"max_tokens": 513}, "context of 512"),
        (CROSS_ENCODER, {"max_tokens": 3}, "leaves no tokens"),
        (CROSS_ENCODER, {"method": "mean"}, "do not apply"),
        (CROSS_ENCODER, {"overflow": "split"}, "cut or error"),
    ]:
        with pytest.raises(InputError, match=message):
            Reranker(model, **options)
