"""`forevec serve`: its three APIs, their errors, and identical vectors across them."""

import base64
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tokenizers import Tokenizer

from serving import serve
from soak import APIS
from tiny import write_tiny_model

OPENAI, TEI, OLLAMA = APIS
TEXTS = ["The parcel never came.", 'Café 包裹 🙂 "</s>" {text}', " "]
INSTRUCTION = "What went wrong?"
MAX_TOKENS_OPTION = "--max-tokens=192"
LONG_TEXT = " ".join(f"the food was cold {number}" for number in range(60))

for_each_api = pytest.mark.parametrize("api", APIS, ids=lambda api: api.path)


@pytest.fixture(scope="module")
def second_model(tmp_path_factory):

    return write_tiny_model(tmp_path_factory.mktemp("second-model"), seed=1, layers=2)


@pytest.fixture(scope="module")
def server(executable_path, environment, tiny_model, second_model):
    names = ["--served-name=mine", f"--alias=wrong={INSTRUCTION}"]
    options = ["-m", tiny_model, "-m", second_model, "--precision=int8", MAX_TOKENS_OPTION, *names]
    with serve(executable_path, *options, environment=environment) as running_server:
        yield running_server
        assert running_server.stop() == running_server.startup_log


@pytest.fixture(scope="module")
def embed_with_cli(embed, tiny_model):
    """Returns the CLI's vectors. In int8 they are bit-exact in any batch."""

    def run(texts, *options, model=tiny_model):
        return embed(model, texts, MAX_TOKENS_OPTION, *options, precision="int8")

    return run


def request_vectors(server, api, texts, **fields):
    response = server.post(api.path, {api.field: texts, **fields})
    assert response.status == 200, response.body
    return np.array(api.vectors(response.json), "float32")


def request_error(server, api, status, **body):
    response = server.post(api.path, body)
    assert response.status == status, response.body
    keys = {OPENAI: {"error"}, TEI: {"error", "error_type"}, OLLAMA: {"error"}}
    assert set(response.json) == keys[api]
    if api is not OPENAI:
        return response.json["error"]
    assert set(response.json["error"]) == {"message", "type", "param", "code"}
    return response.json["error"]["message"]


def get_invalid_input_status(api):
    return 422 if api is TEI else 400


@for_each_api
def test_vectors_match_cli(server, embed_with_cli, api):
    expected_values = embed_with_cli(TEXTS)
    assert_array_equal(request_vectors(server, api, TEXTS), expected_values)
    assert_array_equal(request_vectors(server, api, TEXTS[0]), expected_values[:1])


def test_base64_encoding_matches_floats(server):
    response = server.post("/embeddings", {"input": TEXTS, "encoding_format": "base64"}).json
    assert [row["index"] for row in response["data"]] == [0, 1, 2]
    decoded = [np.frombuffer(base64.b64decode(row["embedding"]), "<f4") for row in response["data"]]
    assert_array_equal(decoded, request_vectors(server, OPENAI, TEXTS))
    assert "base64" in request_error(server, OPENAI, 400, input="a", encoding_format="hex")


@pytest.mark.parametrize("empty_input", ["", [], [[]], [""], None])
def test_empty_input_is_rejected(server, empty_input):
    assert "empty" in request_error(server, OPENAI, 400, input=empty_input)
    assert "empty" in request_error(server, TEI, 400, inputs=empty_input)
    assert server.get("/health").status == 200


def test_ollama_returns_one_vector_per_list_item_and_none_without_input(server):
    for no_input in ["", [], None]:
        assert request_vectors(server, OLLAMA, no_input).size == 0
    assert request_vectors(server, OLLAMA, [""]).shape == (1, 64)
    assert "must be a string" in request_error(server, OLLAMA, 400, input=[[]])


def test_empty_text_in_batch_follows_api_convention(server):
    assert "input 1 is empty" in request_error(server, OPENAI, 400, input=["a", ""])
    assert "input 1 is empty" in request_error(server, TEI, 400, inputs=["a", ""])
    assert_allclose(
        np.linalg.norm(request_vectors(server, OLLAMA, ["a", ""]), axis=1), [1, 0], atol=1e-6
    )
    assert server.post("/api/embeddings", {"prompt": ""}).json == {"embedding": []}


@for_each_api
def test_dimensions_field_reduces_vectors(server, embed_with_cli, api):
    full_vectors = request_vectors(server, api, TEXTS)
    assert_array_equal(request_vectors(server, api, TEXTS, dimensions=64), full_vectors)
    reduced_vectors = request_vectors(server, api, TEXTS, dimensions=16)
    assert_array_equal(reduced_vectors, embed_with_cli(TEXTS, "--dimensions=16"))
    assert_allclose(np.linalg.norm(reduced_vectors, axis=1), 1, atol=1e-6)
    body = {api.field: "a", "dimensions": 65}
    assert "1 to 64" in request_error(server, api, get_invalid_input_status(api), **body)
    if api is OLLAMA:
        assert_array_equal(request_vectors(server, api, TEXTS, dimensions=0), full_vectors)


@for_each_api
@pytest.mark.parametrize(
    ("fields", "message_part"),
    [
        ({"method": "best"}, "aligned-wva"),
        ({"layers": "3"}, "layers 0 to 2"),
        ({"layers": [0, 1.5]}, "an integer"),
        ({"instruction": ["a"]}, "must be a string"),
        ({"instruction": "Why? " * 40}, "over half of the window"),
        ({"truncate": "yes"}, "true or false"),
    ],
)
def test_invalid_field_returns_descriptive_error(server, api, fields, message_part):
    assert message_part in request_error(
        server, api, get_invalid_input_status(api), **{api.field: "a"}, **fields
    )


def test_model_names_and_aliases_select_model(server, embed_with_cli, tiny_model, second_model):
    first = embed_with_cli(TEXTS)
    for name in ["default", "mine", "mine:latest", str(tiny_model)]:
        assert_array_equal(request_vectors(server, OLLAMA, TEXTS, model=name), first)
    assert_array_equal(
        request_vectors(server, OPENAI, TEXTS, model=str(second_model)),
        embed_with_cli(TEXTS, model=second_model),
    )
    assert_array_equal(
        request_vectors(server, OPENAI, TEXTS, model="wrong"),
        embed_with_cli(TEXTS, "-i", INSTRUCTION),
    )
    assert_array_equal(request_vectors(server, OPENAI, TEXTS, model="wrong", instruction=""), first)

    names = [str(tiny_model), str(second_model), "default", "mine", "wrong"]
    model_list = server.get("/v1/models").json["data"]
    assert [(model["id"], model["max_model_len"]) for model in model_list] == [
        (n, 192) for n in names
    ]


@pytest.mark.parametrize("path", ["/embed", "/", "/similarity", "/tokenize"])
def test_tei_routes_reject_unknown_model_and_list_served_names(server, path):
    inputs = {"source_sentence": "a", "sentences": ["b"]} if path == "/similarity" else "a"
    for fields in [{"model": "wrnog"}, {"parameters": {"model": "wrong:qeury"}}]:
        response = server.post(path, {"inputs": inputs, **fields})
        assert response.status == 404
        assert "default, mine, wrong" in response.json["error"]


@for_each_api
@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("instructions", '"instruction"'),
        ("instruct", '"instruction"'),
        ("Instruction", '"instruction"'),
        ("intsructoin", '"instruction"'),
        ("modle", '"model"'),
        ("layer", '"layers"'),
        ("dimension", '"dimensions"'),
        ("promptName", '"prompt_name"'),
        ("template", "--template"),
    ],
)
def test_misspelled_field_is_rejected_with_suggestion(server, api, name, suggestion):
    message = request_error(
        server, api, get_invalid_input_status(api), **{api.field: "a", name: "x"}
    )
    assert f'"{name}"' in message
    assert suggestion in message


@for_each_api
def test_unrelated_fields_are_ignored(server, api):
    fields = {"user": "me", "keep_alive": "5m", "options": {}, "stream": False, "layer": None}
    assert_array_equal(
        request_vectors(server, api, "a", **fields), request_vectors(server, api, "a")
    )


def test_ollama_rejects_inputs_in_place_of_input(server):
    assert '"input"' in request_error(server, OLLAMA, 400, inputs=["a"])


def test_tei_embed_reads_options_in_parameters(server):
    options = {"instruction": INSTRUCTION, "normalize": False}
    nested_vectors = request_vectors(server, TEI, TEXTS, parameters=options)
    assert_array_equal(nested_vectors, request_vectors(server, TEI, TEXTS, **options))
    body = {"inputs": "a", "parameters": {"instructions": INSTRUCTION}}
    assert '"instruction"' in request_error(server, TEI, 422, **body)


@for_each_api
def test_lone_surrogates_become_replacement_characters(server, api):
    generator = random.Random(0)
    fragments = ["\ud83d", "\ude42", "🙂", "\\", "ud83d", "a"]
    texts = ["".join(generator.choices(fragments, k=5)) for _ in range(100)]
    repaired_texts = [
        text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for text in texts
    ]
    assert_array_equal(
        request_vectors(server, api, texts), request_vectors(server, api, repaired_texts)
    )


def test_tei_embeds_native_token_ids_as_their_text(server, tiny_model):
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    texts = [TEXTS[0], "Café 包裹 🙂"]
    ids = [tokenizer.encode(text).ids for text in texts]
    embed_with_cli = request_vectors(server, TEI, texts)
    assert_array_equal(request_vectors(server, TEI, ids), embed_with_cli)
    assert_array_equal(request_vectors(server, TEI, [texts[0], ids[1][1:]]), embed_with_cli)
    assert_array_equal(request_vectors(server, TEI, ids[0]), embed_with_cli[:1])
    assert "vocabulary" in request_error(server, TEI, 422, inputs=[5, 100_000])
    assert "</s>" in request_error(server, TEI, 422, inputs=[5, 2, 5])


def test_request_cannot_load_model(server, tmp_path):
    unserved_model = write_tiny_model(tmp_path)
    for api in [OPENAI, OLLAMA]:
        assert "default, mine, wrong" in request_error(
            server, api, 404, input="a", model=str(unserved_model)
        )


def test_query_role_selects_query_template(
    executable_path, environment, embed_with_cli, tiny_model, tmp_path
):
    recipe = {
        "format": 1,
        "model": str(tiny_model),
        "documents": {"plain": ["passage: {text}"]},
        "queries": {"plain": ["query: {text}"]},
        "read_out": {"site": "hidden", "layers": [2], "positions": "last"},
        "max_tokens": 192,
    }
    (tmp_path / "forevec.json").write_text(json.dumps(recipe))
    expected_values = embed_with_cli(TEXTS, "--as=query", model=tmp_path)
    with serve(
        executable_path, "-m", tmp_path, "--precision=int8", environment=environment
    ) as server:
        assert_array_equal(
            request_vectors(server, OPENAI, TEXTS, model="default:query"), expected_values
        )
        assert_array_equal(
            request_vectors(server, OLLAMA, TEXTS, model="default:query:latest"), expected_values
        )
        for api in APIS:
            assert_array_equal(
                request_vectors(server, api, TEXTS, prompt_name="query"), expected_values
            )
        assert not np.allclose(request_vectors(server, TEI, TEXTS), expected_values)


def test_prompt_name_accepts_only_template_names(server, embed_with_cli):
    named_vectors = request_vectors(server, TEI, TEXTS, prompt_name="future")
    assert_array_equal(named_vectors, embed_with_cli(TEXTS, "--template=future"))
    assert "a name" in request_error(server, TEI, 422, inputs="a", prompt_name="{text}</s>")


@pytest.mark.parametrize(
    ("fields", "overflow"), [({}, "split"), ({"truncate": True}, "cut")], ids=["split", "cut"]
)
def test_long_text_overflow_matches_cli(server, forevec, tiny_model, fields, overflow):
    options = ["-m", tiny_model, "--precision=int8", MAX_TOKENS_OPTION, f"--overflow={overflow}"]
    row = json.loads(forevec("embed", f"--text={LONG_TEXT}", *options).stdout)
    assert (row["tokens"] > 2 * 192) == (overflow == "split")
    for api in APIS:
        assert_array_equal(
            request_vectors(server, api, LONG_TEXT, **fields)[0], np.float32(row["embedding"])
        )
    body = {"input": LONG_TEXT, **fields}
    truncated_count = server.post(OPENAI.path, body).headers["X-Forevec-Truncated-Inputs"]
    assert int(truncated_count) == (overflow == "cut")
    assert server.post(OPENAI.path, body).json["usage"]["prompt_tokens"] == row["tokens"]
    assert server.post(OLLAMA.path, body).json["prompt_eval_count"] == row["tokens"]


@for_each_api
def test_long_text_is_rejected_when_truncate_is_false(server, api):
    body = {api.field: ["a", LONG_TEXT], "truncate": False}
    assert request_error(server, api, get_invalid_input_status(api), **body).startswith("input 1: ")


def test_tei_supports_left_truncation_and_unnormalized_output(server, embed_with_cli):
    left = request_vectors(server, TEI, LONG_TEXT, truncate=True, truncation_direction="Left")
    assert_array_equal(left, embed_with_cli([LONG_TEXT], "--overflow=cut-left"))
    unnormalized = request_vectors(server, TEI, TEXTS, normalize=False)
    norms = np.linalg.norm(unnormalized, axis=1, keepdims=True)
    assert not np.allclose(norms, 1, atol=0.01)
    assert_allclose(unnormalized / norms, request_vectors(server, TEI, TEXTS), atol=1e-6)


def test_tei_similarity_and_tokenize_match_reference(server, tiny_model):
    rows = request_vectors(server, TEI, TEXTS, instruction=INSTRUCTION)
    inputs = {"source_sentence": TEXTS[0], "sentences": TEXTS}
    response = server.post(
        "/similarity", {"inputs": inputs, "parameters": {"instruction": INSTRUCTION}}
    )
    assert_allclose(response.json, rows @ rows[0], atol=1e-6)

    reference = Tokenizer.from_file(str(tiny_model / "tokenizer.json")).encode(TEXTS[0])
    [tokens] = server.post("/tokenize", {"inputs": TEXTS[0]}).json
    expected_values = zip(
        reference.ids, reference.tokens, reference.special_tokens_mask, strict=True
    )
    assert [(token["id"], token["text"], token["special"]) for token in tokens] == list(
        expected_values
    )
    plain_tokens = server.post("/tokenize", {"inputs": TEXTS[0], "add_special_tokens": False}).json
    assert plain_tokens == [tokens[1:]]


@for_each_api
def test_fingerprint_header_depends_on_recipe(server, forevec, tiny_model, api):
    def get_fingerprint(**fields):
        response = server.post(api.path, {api.field: "a", **fields})
        return response.headers["X-Forevec-Fingerprint"]

    assert get_fingerprint() == server.get("/info").json["forevec"]["fingerprint"]
    info = forevec("info", "-m", tiny_model, "--method=va", "--json").stdout
    assert get_fingerprint(method="va") in info
    assert get_fingerprint() not in info


def test_concurrent_requests_with_different_settings_are_isolated(
    server, embed_with_cli, second_model
):
    cases = [
        ({}, embed_with_cli(TEXTS)),
        ({"instruction": INSTRUCTION}, embed_with_cli(TEXTS, "-i", INSTRUCTION)),
        (
            {"instruction": "Who?", "layers": [0, 2]},
            embed_with_cli(TEXTS, "-i", "Who?", "--layers=0,2"),
        ),
        ({"method": "va", "layers": 0}, embed_with_cli(TEXTS, "--method=va", "--layers=0")),
        ({"method": "meta-eol"}, embed_with_cli(TEXTS, "--method=meta-eol")),
        ({"model": str(second_model)}, embed_with_cli(TEXTS, model=second_model)),
    ]

    def check(request_index):
        fields, expected_values = cases[request_index % len(cases)]
        assert_array_equal(request_vectors(server, OPENAI, TEXTS, **fields), expected_values)

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(check, range(100 * len(cases))))


def test_metrics_count_requests_texts_and_tokens(server):
    series = [
        'forevec_requests_total{route="/api/embed",status="200"}',
        'forevec_request_seconds_count{route="/api/embed"}',
        'forevec_texts_total{model="mine"}',
        'forevec_tokens_total{model="mine"}',
    ]
    initial_counts = np.array([server.metric(series_name) for series_name in series])
    tokens = server.post("/api/embed", {"model": "mine", "input": TEXTS}).json["prompt_eval_count"]
    assert_array_equal(
        [server.metric(series_name) for series_name in series] - initial_counts, [1, 1, 3, tokens]
    )
    assert server.get("/secret-path").status == 404
    assert b"secret-path" not in server.get("/metrics").body
