"""Makes `publish`'s calls to `huggingface_hub`, in the process that `hub/src/client.rs` starts.

Each line of input is a call, and each line of output an event; `done` or `failed` ends a call. The client's
private names are used where it has no public way, which is why its version is pinned exactly.
"""

import io
import json
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any, TypedDict
from urllib.parse import quote

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token, set_client_factory
from huggingface_hub._commit_api import _fetch_upload_modes
from huggingface_hub.errors import BadRequestError, HfHubHTTPError, OIDCError
from huggingface_hub.utils._http import default_client_factory, http_backoff

# A reply may take this many stalls: buffers have yet to drain, and the server has work to do.
REPLY_PATIENCE = 4
# Xet gives an unsuccessful reply only in words.
XET_REFUSAL = re.compile(r"HTTP status \w+ error \((?P<status>\d{3})[^)]*\), domain: (?P<url>\S+)")

SETTINGS = json.loads(sys.argv[2])
API = HfApi(library_name="d3pack", library_version=SETTINGS["version"])
EVENTS = os.dup(sys.stdout.fileno())


class File(TypedDict):
    path: str
    local: str
    sha256: str


def emit(event: str, value: object) -> None:
    with open(EVENTS, "w", closefd=False) as events:
        print(json.dumps({event: value}), file=events)


def validate_card(card: str) -> list[str]:
    """What the Hub holds against the card. A server that gives no verdict will judge the commit itself."""
    try:
        API._validate_yaml(card)
    except (ValueError, HfHubHTTPError) as error:
        if isinstance(error.__cause__, BadRequestError):
            return [found["message"] for found in error.__cause__.response.json().get("errors", [])]
    return []


def create_repo(repo: str, private: bool) -> None:
    API.create_repo(repo, private=private or None, exist_ok=True)


def create_branch(repo: str, branch: str, start: str) -> None:
    API.create_branch(repo, branch=branch, revision=start, exist_ok=True)


def classify(repo: str, branch: str, files: list[File]) -> dict[str, list[str]]:
    """The files that travel inside a commit, and those that the client would leave out without a word."""
    additions = [CommitOperationAdd(file["path"], file["local"]) for file in files]
    _fetch_upload_modes(additions, "model", repo, API._build_hf_headers(), quote(branch, safe=""))
    return {
        "small": [addition.path_in_repo for addition in additions if addition._upload_mode == "regular"],
        "ignored": [addition.path_in_repo for addition in additions if addition._should_ignore],
    }


class WatchedFile(io.BufferedReader):
    """Says how far it has been read, since the client reports progress only to bars of its own."""

    def read(self, size: int | None = -1) -> bytes:
        block = super().read(size)
        emit("read", self.tell())
        return block


def upload(repo: str, branch: str, file: File) -> str:
    """Stores a large file, and gives the SHA-256 that the client found. Xet would take ours on trust."""
    addition = CommitOperationAdd(file["path"], file["local"])
    addition._upload_mode = "lfs"
    with WatchedFile(io.FileIO(file["local"])) as addition.path_or_fileobj:
        API.preupload_lfs_files(repo, [addition], revision=branch)
    return addition.upload_info.sha256.hex()


def commit(
    repo: str, branch: str, parent: str, summary: str, large: list[File], small: list[File], gone: list[str]
) -> str:
    """Commits files that `classify` has sorted. The content of the large ones is stored already."""
    operations: list[Any] = [CommitOperationDelete(path) for path in gone]
    for mode, files in [("lfs", large), ("regular", small)]:
        for file in files:
            addition = CommitOperationAdd(file["path"], file["local"])
            addition.upload_info.sha256 = bytes.fromhex(file["sha256"])
            addition._upload_mode = mode
            # Otherwise the client uploads each path, even where several have the same content.
            addition._is_uploaded = True
            operations.append(addition)
    made = API.create_commit(repo, operations, commit_message=summary, revision=branch, parent_commit=parent)
    return made.oid


def describe_reply(reply: httpx2.Response, reason: str | None = None) -> dict[str, Any]:
    token = reply.request.headers.get("authorization", "").removeprefix("Bearer ")
    return {
        "cause": "reply",
        "url": str(reply.url),
        "status": reply.status_code,
        "headers": dict(reply.headers),
        # It may have been renewed since d3pack last saw it.
        "reason": reason.replace(token, "[token]") if reason and token else reason,
    }


def describe_error(error: BaseException) -> dict[str, Any]:
    if isinstance(error, HfHubHTTPError):
        return describe_reply(error.response, error.server_message)
    if isinstance(error, httpx2.TransportError):
        return {"cause": "network", "url": str(error.request.url), "reason": str(error)}
    if isinstance(error, OIDCError):
        return {"cause": "identity", "reason": str(error)}
    if refusal := XET_REFUSAL.search(str(error)):
        return {"cause": "reply", "url": refusal["url"], "status": int(refusal["status"]), "headers": {}}
    if error.__cause__:
        return describe_error(error.__cause__)
    return {"cause": "other", "reason": f"{type(error).__name__}: {error}"}


def keep_token_on_hub(request: httpx2.Request) -> None:
    """The client confirms an LFS upload, with the token, at whatever address it was given."""
    if request.method == "POST" and request.url.netloc != httpx2.URL(API.endpoint).netloc:
        request.headers.pop("authorization", None)


def report_wait(reply: httpx2.Response) -> None:
    """The client sleeps for as long as a server asks, and says nothing."""
    if reply.status_code == 429 or (reply.is_error and "retry-after" in reply.headers):
        emit("delayed", describe_reply(reply))


def connect() -> httpx2.Client:
    client = default_client_factory()
    # By itself it has no timeout, so a stalled upload would hang.
    stall = SETTINGS["stall_seconds"]
    client.timeout = httpx2.Timeout(stall, read=REPLY_PATIENCE * stall)
    client.event_hooks["request"].append(keep_token_on_hub)
    client.event_hooks["response"].append(report_wait)
    return client


def answer(call: Callable[..., object], arguments: dict[str, Any]) -> None:
    try:
        emit("done", call(**arguments))
    except BaseException as error:
        emit("failed", describe_error(error))


def main() -> None:
    # Whatever a library prints must not pass for an event.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    set_client_factory(connect)
    http_backoff.__kwdefaults__["max_retries"] = SETTINGS["retries"]
    os.environ.setdefault("HF_XET_CLIENT_RETRY_MAX_ATTEMPTS", str(SETTINGS["retries"]))
    calls = (get_token, validate_card, create_repo, create_branch, classify, upload, commit)
    by_name = {call.__name__: call for call in calls}
    # Calls run beside this loop, so that the end of d3pack ends an upload at once.
    for line in sys.stdin:
        name, arguments = json.loads(line)
        threading.Thread(target=answer, args=(by_name[name], arguments)).start()
    os._exit(0)


if __name__ == "__main__":
    main()
