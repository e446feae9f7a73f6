"""Downloads by `huggingface_hub` from a mock Hub on the loopback interface."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub as hub
import pytest

import heedful
from heedful.cli.app import main
from heedful.errors import DataError, HeedfulWarning, ModelError, OptionError
from heedful.pretrained.checkpoint import open_checkpoint

NAME, COMMIT, NEXT_COMMIT = "someone/tiny", "a" * 40, "b" * 40
WEIGHTS = "model.safetensors"


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        server.on_request(self.path)
        if self.path in server.failures:
            return self.send_content(*server.failures.pop(self.path))
        pattern = rf"(?:/api/models)?/{NAME}/(?:revision|resolve|tree)/(\w+)/?([^?]*).*"
        match = re.fullmatch(pattern, self.path)
        if not match:
            return self.send_content(404, {"X-Error-Code": "RepoNotFound"})
        commit, filename = server.head if match[1] == "main" else match[1], match[2]
        if commit not in server.commits:
            return self.send_content(404, {"X-Error-Code": "RevisionNotFound"})
        if not filename:
            names = [path.name for path in server.commits[commit].iterdir()]
            info = {"id": NAME, "sha": commit, "siblings": [{"rfilename": name} for name in names]}
            tree = [{"type": "file", "path": name, "size": 1, "oid": commit} for name in names]
            return self.send_content(
                200, {}, json.dumps(tree if "/tree/" in self.path else info).encode()
            )
        if not (path := server.commits[commit] / filename).exists():
            headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return self.send_content(404, {} if server.is_mirror else headers)
        content = path.read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        return self.send_content(200, headers, content)

    do_HEAD = do_GET  # noqa: N815

    def send_content(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path, edit_checkpoint):
    """Serves a tiny Llama as `NAME`, into an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.commits, server.head = {COMMIT: edit_checkpoint("llama")}, COMMIT
        server.paths, server.failures, server.on_request = [], {}, lambda _: None
        server.is_mirror = False  # whose 404 has none of the Hub's headers
        endpoint = f"http://127.0.0.1:{server.server_port}"
        constants = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_ETAG_TIMEOUT": hub.constants.DEFAULT_ETAG_TIMEOUT,
        }
        for name, value in constants.items():
            monkeypatch.setattr(hub.constants, name, value)
        monkeypatch.setattr(hub, "model_info", hub.HfApi(endpoint).model_info)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def generate_text(name=NAME):
    return heedful.TextGenerator(pretrained=name).predict("The", max_tokens=2)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_download_is_announced_and_not_repeated(server, capsys, is_mirror):
    server.is_mirror = is_mirror
    for filename in ("pytorch_model.bin", "modeling.py"):
        (server.commits[COMMIT] / filename).touch()
    assert generate_text() == generate_text(server.commits[COMMIT])
    assert f"{NAME} from the Hugging Face Hub: 0 MB" in capsys.readouterr().err
    assert not [path for path in server.paths if path.endswith((".bin", ".py"))]
    server.paths.clear()
    generate_text()
    assert server.paths == []


def test_rate_limited_requests_are_retried(server):
    paths = [f"/api/models/{NAME}/revision/main", f"/{NAME}/resolve/main/config.json"]
    paths += [f"/{NAME}/resolve/{COMMIT}/{name}" for name in ("tokenizer.json", WEIGHTS)]
    server.failures = dict.fromkeys(paths, (429, {}))
    assert generate_text() == generate_text(server.commits[COMMIT])
    assert server.failures == {}


def test_a_push_during_a_download_does_not_mix_commits(server, published):
    server.commits[NEXT_COMMIT] = published("gpt2")[0]
    server.on_request = lambda path: "tokenizer" in path and setattr(server, "head", NEXT_COMMIT)
    assert open_checkpoint(NAME).config["model_type"] == "llama"
    assert not [path for path in server.paths if NEXT_COMMIT in path]
    assert server.head == NEXT_COMMIT


def test_a_partial_cache_is_completed_when_online(server, monkeypatch):
    (server.commits[COMMIT] / "chat_template.jinja").write_text("Q{{ messages[0].content }}A")
    for filename in ("config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS):
        hub.hf_hub_download(NAME, filename)
    with monkeypatch.context() as offline:
        offline.setattr(hub.constants, "HF_HUB_OFFLINE", True)
        with pytest.warns(HeedfulWarning, match="Run once online"):
            generate_text()
    model = heedful.TextGenerator(pretrained=NAME)
    (tokens,) = model._prepare_generation("x", 1)[1]
    assert model.vocabulary_.decode(tokens) == "QxA"


def test_shards_are_used_only_without_a_single_file(server):
    directory = server.commits[COMMIT]
    index = {"weight_map": {"any": "shard-1.safetensors"}}
    (directory / f"{WEIGHTS}.index.json").write_text(json.dumps(index))
    expected = generate_text()
    server.commits[NEXT_COMMIT] = sharded = shutil.copytree(
        directory, directory.with_name("shards")
    )
    (sharded / WEIGHTS).rename(sharded / "shard-1.safetensors")
    assert generate_text(f"{NAME}@{NEXT_COMMIT}") == expected


@pytest.mark.parametrize("filename", [WEIGHTS, "config.json", "tokenizer.json"])
def test_deleting_the_named_file_repairs_the_cache(server, filename):
    expected = generate_text()
    blob = Path(hub.try_to_load_from_cache(NAME, filename)).resolve()
    blob.unlink()
    blob.write_text("{")
    with pytest.raises(ModelError, match="damaged") as raised:
        generate_text()
    Path(re.search("Delete (.+) and download", str(raised.value))[1]).unlink()
    assert generate_text() == expected


def test_refusals_of_the_hub_are_told_apart(server):
    with pytest.raises(ModelError, match="no public model"):
        generate_text("someone/other")
    with pytest.raises(ModelError, match="has no revision 'v9'"):
        generate_text(f"{NAME}@v9")
    server.failures[f"/api/models/{NAME}/revision/main"] = (403, {"X-Error-Code": "GatedRepo"})
    with pytest.raises(ModelError, match="is gated"):
        generate_text()


@pytest.mark.parametrize(
    ("kind", "config", "job", "text", "message"),
    [
        ("bert", {}, "TextGenerator", "The", "needs decoder"),
        ("bert", {}, "TextClassifier", "The", "not been trained for this job"),
        ("bert", {}, "MaskFiller", "오늘 [MASK] 좋다", "bert-base-multilingual-cased"),
        ("t5", {}, "Summarizer", "오늘 날씨가 좋다", "a T5 or BART checkpoint"),
        ("t5", {}, "Translator", "The", "translates English"),
        ("gpt2", {"activation_function": "mish"}, "TextGenerator", "The", "mish"),
        (
            "gpt2",
            {"quantization_config": {"bits": 4}},
            "TextGenerator",
            "The",
            "quantization_config",
        ),
        ("bart", {"architectures": ["BartForSequenceClassification"]}, "Summarizer", "The", "only"),
    ],
)
def test_a_refusal_comes_before_the_weights(
    server, edit_checkpoint, kind, config, job, text, message
):
    server.commits[COMMIT] = edit_checkpoint(kind, config=config)
    with pytest.raises((ModelError, DataError, OptionError), match=message):
        getattr(heedful, job)(pretrained=NAME).predict(text)
    assert not [path for path in server.paths if WEIGHTS in path]


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("gpt2", ["generate"]),
        ("bert", ["unmask"]),
        ("bert-labels", ["classify"]),
        ("bert-span", ["answer", "--question", "누가"]),
        ("t5", ["summarize"]),
        ("t5", ["translate", "--to", "de"]),
    ],
)
def test_commands_refuse_a_script_before_the_weights(server, published, capsys, kind, command):
    server.commits[COMMIT] = published(kind)[0]
    assert (
        main([*command, "--pretrained", NAME, "--text", "오늘 날씨가 정말 아주 [MASK] 좋다"]) == 2
    )
    assert "Hangul" in capsys.readouterr().err
    assert not [path for path in server.paths if WEIGHTS in path]
