"""Drives the official `huggingface_hub` client against the mock Hub, to hold the mock to the real protocol.

`download` fills the folder from the repository, `cache` does so with the folder as its cache, and `scan`
prints how many of its files that cache holds.
"""

import argparse
import os
import sys
import tempfile
from urllib.parse import urlsplit


def run(action: str, repo: str, folder: str) -> None:
    # The library reads its settings from the environment as it is imported.
    import huggingface_hub as hub

    if action == "download":
        hub.snapshot_download(repo, local_dir=folder)
    elif action == "cache":
        hub.snapshot_download(repo, cache_dir=folder)
    else:
        cache = hub.scan_cache_dir(folder)
        if cache.warnings:
            sys.exit(f"the cache is corrupt: {cache.warnings}")
        print(sum(found.nb_files for found in cache.repos if found.repo_id == repo))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint", help="the mock's loopback URL")
    parser.add_argument("action", choices=["download", "cache", "scan"])
    parser.add_argument("repo", help="OWNER/NAME")
    parser.add_argument("folder")
    parser.add_argument("--token", default="hf_mock")
    arguments = parser.parse_args()
    if urlsplit(arguments.endpoint).hostname not in ("127.0.0.1", "localhost"):
        parser.error("the endpoint must be a mock on this machine")

    with tempfile.TemporaryDirectory() as home:
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGINGFACE_")) or name.lower().endswith("_proxy"):
                del os.environ[name]
        os.environ.update(
            HF_ENDPOINT=arguments.endpoint,
            HF_HOME=home,
            HF_TOKEN=arguments.token,
            HF_HUB_DISABLE_XET="1",
            HF_HUB_DISABLE_TELEMETRY="1",
            HF_HUB_DISABLE_PROGRESS_BARS="1",
        )
        run(arguments.action, arguments.repo, arguments.folder)


if __name__ == "__main__":
    main()
