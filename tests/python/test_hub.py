"""Naming, downloading and caching models, against a mock hub."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from mock_hub import MockHub, deny_request
from text_driver import run_text_driver

MODEL_FILES = {"config.json": {}, "tokenizer.json": "words", "model.safetensors": "weights"}
EMBEDDER_FILES = MODEL_FILES | {
    "modules.json": [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}, {"path": "3_Norm"}],
    "config_sentence_transformers.json": "prompts",
    "1_Pooling/config.json": "pooling",
    "2_Dense/config.json": "dense",
    "2_Dense/model.safetensors": "dense weights",
}
SHARDED_FILES = {
    "config.json": {},
    "model.safetensors.index.json": {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}},
    "1.safetensors": "first",
    "2.safetensors": "second",
}
ADAPTER_FILES = {"adapter_config.json": {}, "adapter_model.safetensors": "lora"}
SAVED_EMBEDDER_FILES = {"forevec.json": {}, "forevec.safetensors": "centre"}
UNNEEDED_FILES = dict.fromkeys(
    ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json", "a.gguf"], 0
)


@pytest.fixture
def hub():
    with MockHub() as hub:
        yield hub


@pytest.fixture
def fetch_model(executable_path, hub, tmp_path):
    def send_request(model="a/b", env=None, **options):
        variables = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.hub.url} | (env or {})
        return run_text_driver(
            executable_path, [{"fetch": model, **options}], env=variables, cwd=tmp_path
        )[0]

    return send_request


@pytest.fixture
def hub_client_options(hub, tmp_path):
    return {
        "repo_id": "a/b",
        "endpoint": hub.hub.url,
        "cache_dir": tmp_path / "hub",
        "token": False,
    }


@pytest.fixture
def tiny_files(tiny_model):
    return {path.name: path.read_bytes() for path in tiny_model.iterdir()}


@pytest.fixture
def run_info(forevec, hub, tmp_path):
    def run_command(*arguments, offline="0", **run_options):
        cache_variables = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
        variables = cache_variables | {"HF_ENDPOINT": hub.hub.url, "HF_HUB_OFFLINE": offline}
        return forevec("info", *arguments, env=variables, **run_options)

    return run_command


def read_snapshot(response):
    directory = Path(response["path"])
    files = [path for path in directory.rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): json.loads(path.read_bytes()) for path in files}


def assert_rejected(response, message, status=2):
    assert message in response["error"]
    assert response["status"] == status


@pytest.mark.parametrize(
    "files", [MODEL_FILES, EMBEDDER_FILES, SHARDED_FILES, ADAPTER_FILES, SAVED_EMBEDDER_FILES]
)
def test_downloads_only_required_files_once(hub, fetch_model, files):
    commit = hub.publish(files | UNNEEDED_FILES)
    response = fetch_model()
    assert read_snapshot(response) == files
    finished_tasks = {task for task, completed, total in response["progress"] if completed == total}
    assert finished_tasks == {f"Downloading {file}" for file in files}
    assert all(commit in path for _, path, _ in hub.hub.requests[1:])

    hub.hub.requests.clear()
    for name in ["a/b", "a/b@main", f"a/b@{commit}"]:
        assert fetch_model(name) == {"path": response["path"], "commit": commit, "progress": []}
    assert hub.hub.requests == []


def test_name_stays_pinned_until_update_succeeds(hub, fetch_model):
    old_commit = hub.publish(MODEL_FILES)
    fetch_model()
    new_commit = hub.publish(MODEL_FILES | {"model.safetensors": "newer weights"})
    assert fetch_model()["commit"] == old_commit
    hub.storage.intercept = deny_request
    assert_rejected(fetch_model(update=True), "cannot download model.safetensors", status=1)
    assert fetch_model()["commit"] == old_commit
    hub.storage.intercept = None
    assert fetch_model(update=True)["commit"] == fetch_model()["commit"] == new_commit
    assert fetch_model(f"a/b@{old_commit}", update=True)["commit"] == old_commit


@pytest.mark.parametrize("first_client", ["forevec", "python"])
def test_name_keeps_its_commit_when_huggingface_hub_updates_ref(
    hub, run_info, hub_client_options, tiny_files, tmp_path, first_client
):
    def get_commit(*options):
        return json.loads(run_info("-m", "a/b", "--json", *options).stdout)["commit"]

    old_commit = hub.publish(tiny_files)
    if first_client == "python":
        snapshot_download(**hub_client_options)
    assert get_commit() == old_commit
    new_commit = hub.publish(tiny_files | {"README.md": b"new"})
    assert Path(snapshot_download(**hub_client_options)).name == new_commit
    assert get_commit() == old_commit

    # `hf cache prune` removes the revisions that have no ref.
    cache = scan_cache_dir(tmp_path / "hub")
    [repository] = cache.repos
    refs = {revision.commit_hash: revision.refs for revision in repository.revisions}
    assert (refs, cache.warnings) == ({old_commit: {".forevec/main"}, new_commit: {"main"}}, [])
    assert get_commit("--update") == get_commit() == new_commit


def test_revision_accepts_pull_request_ref(hub, fetch_model):
    commit = hub.publish(MODEL_FILES, ref="refs/pr/1")
    assert fetch_model("a/b@refs/pr/1")["commit"] == commit
    assert fetch_model("a/b@refs/pr/1", env={"HF_HUB_OFFLINE": "1"})["commit"] == commit


def test_huggingface_hub_reads_forevec_cache(hub, fetch_model, hub_client_options, tmp_path):
    hub.publish(EMBEDDER_FILES)
    directory = Path(fetch_model()["path"])
    file = hf_hub_download(
        filename="model.safetensors", local_files_only=True, **hub_client_options
    )
    assert Path(file) == directory / "model.safetensors"
    assert scan_cache_dir(tmp_path / "hub").warnings == []


def test_forevec_reads_huggingface_hub_cache(hub, fetch_model, hub_client_options, tmp_path):
    hub.publish(EMBEDDER_FILES)
    directory = snapshot_download(**hub_client_options)
    hub.hub.requests.clear()
    cache_variables = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    assert fetch_model(env=cache_variables)["path"] == directory
    assert hub.hub.requests == []


@pytest.mark.parametrize("has_file_list", [False, True])
def test_partial_snapshot_is_completed_online_and_rejected_offline(
    hub, fetch_model, hub_client_options, has_file_list
):
    commit = hub.publish(EMBEDDER_FILES)
    directory = Path(snapshot_download(allow_patterns=list(MODEL_FILES), **hub_client_options))
    if not has_file_list:
        shutil.rmtree(directory.parents[1] / "trees")
    hub.publish(MODEL_FILES)
    assert_rejected(fetch_model(env={"HF_HUB_OFFLINE": "1"}), "HF_HUB_OFFLINE")
    response = fetch_model()
    assert (response["commit"], read_snapshot(response)) == (commit, EMBEDDER_FILES)


def test_partial_snapshot_is_rejected_without_network(hub, fetch_model, hub_client_options):
    hub.publish(EMBEDDER_FILES)
    for file in MODEL_FILES:
        hf_hub_download(filename=file, **hub_client_options)
    hub.hub.stop()
    assert_rejected(fetch_model(), "whether the cached copy is complete", status=1)
    assert_rejected(fetch_model("a/c"), "Check the network", status=1)


def test_snapshot_without_file_list_loads_offline_with_method(
    hub, run_info, hub_client_options, tiny_files, tiny_model
):
    hub.publish(tiny_files)
    paths = {
        file: Path(hf_hub_download(filename=file, **hub_client_options)) for file in tiny_files
    }
    hub.hub.stop()
    expected = json.loads(run_info("-m", tiny_model, "--method", "va", "--json").stdout)[
        "fingerprint"
    ]
    assert "--method" in run_info("-m", "a/b", offline="1", status=2).stderr
    for offline in ["1", "0"]:
        assert expected in run_info("-m", "a/b", "--method", "va", offline=offline).stdout
    paths["tokenizer_config.json"].unlink()
    assert "complete" in run_info("-m", "a/b", "--method", "va", offline="1", status=2).stderr


@pytest.mark.parametrize("storage_host", ["localhost", "127.0.0.1"])
def test_token_is_not_sent_to_storage_host(hub, fetch_model, storage_host):
    hub.storage_host = storage_host
    hub.publish(MODEL_FILES)
    hub.token = "test-token"
    assert_rejected(fetch_model(), "is gated")
    assert_rejected(fetch_model(env={"HF_TOKEN": "wrong"}), "HF_TOKEN")
    assert read_snapshot(fetch_model(env={"HF_TOKEN": "test-token"})) == MODEL_FILES
    assert [token for _, _, token in hub.storage.requests] == [None, None]


def test_failed_download_leaves_no_file(hub, fetch_model, tmp_path):
    hub.publish(MODEL_FILES)
    hub.storage.intercept = deny_request
    assert_rejected(fetch_model(), "cannot download model.safetensors", status=1)
    assert list(tmp_path.rglob("model.safetensors")) == []
    hub.storage.intercept = None
    assert read_snapshot(fetch_model()) == MODEL_FILES


def test_callback_cancels_before_weight_download(hub, fetch_model):
    hub.publish(MODEL_FILES)
    assert fetch_model(cancel_at="Downloading config.json")["error"] == "cancelled"
    assert fetch_model(reject=True)["error"] == "rejected"
    assert hub.storage.requests == []


def test_missing_tokenizer_is_detected_before_weight_download(hub, run_info, tiny_files):
    del tiny_files["tokenizer.json"]
    hub.publish(tiny_files)
    assert "tokenizer.json is missing" in run_info("-m", "a/b", status=2).stderr
    assert hub.storage.requests == []


def test_processes_share_one_download(hub, fetch_model):
    hub.publish(MODEL_FILES)
    with ThreadPoolExecutor() as pool:
        responses = list(pool.map(fetch_model, ["a/b"] * 3))
    assert [read_snapshot(response) for response in responses] == [MODEL_FILES] * 3
    assert len(hub.storage.requests) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model.gguf": 0}, "GGUF"),
        ({"config.json": {}, "pytorch_model.bin": 0}, "pickled"),
        ({"adapter_config.json": {}, "adapter_model.bin": 0}, "pickled"),
        (
            MODEL_FILES | {"modules.json": [{"path": "2_Dense"}], "2_Dense/pytorch_model.bin": 0},
            "pickled",
        ),
        (MODEL_FILES | ADAPTER_FILES, "is ambiguous"),
        (SHARDED_FILES | ADAPTER_FILES, "is ambiguous"),
        ({"README.md": 0}, "no config.json"),
        ({"config.json": {}}, "no weights"),
        (
            SHARDED_FILES
            | {
                "model.safetensors.index.json": {"weight_map": {"a": "../a.safetensors"}},
                "../a.safetensors": 0,
            },
            "names no safetensors file",
        ),
    ],
)
def test_unsupported_repository_is_rejected_before_weight_download(
    hub, fetch_model, files, message
):
    hub.publish(files)
    assert_rejected(fetch_model(), message)
    assert hub.storage.requests == []


def test_invalid_model_names_are_rejected(hub, fetch_model, tmp_path):
    (tmp_path / "a" / "b@c").mkdir(parents=True)
    (tmp_path / "model.gguf").touch()
    assert fetch_model("a/b@c") == {"path": "a/b@c", "commit": "", "progress": []}
    assert_rejected(fetch_model("model.gguf"), "is a file")
    for name in ["./modle", "/no/such", "~/model", "a/b/c", "a/../b", "my model", ""]:
        assert_rejected(fetch_model(name), "there is no directory")
    assert_rejected(fetch_model("a/b@../main"), "not a branch")
    assert_rejected(fetch_model(env={"HF_HUB_OFFLINE": "TRUE"}), "HF_HUB_OFFLINE")
    assert hub.hub.requests == []
    assert_rejected(fetch_model("a/missing"), "Check the spelling")
    assert_rejected(fetch_model("a/b@v9"), "no branch, tag or commit named v9")
