"""The wheel's build backend: maturin's, after building `d3run`.

maturin packs an extension or programs, but not both. So `d3run` is put in the wheel's data folder, from
which installers copy it beside the `d3pack` script.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import maturin

# `tool.maturin.data` in pyproject.toml names its parent.
SCRIPTS = Path("target/wheel-data/scripts")

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Any = None) -> str:
    _prepare()
    return maturin.prepare_metadata_for_build_wheel(metadata_directory, config_settings)


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    _prepare()
    return maturin.build_sdist(sdist_directory, config_settings)


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    _prepare()
    try:
        shutil.copy(_build_d3run(maturin.get_maturin_pep517_args(config_settings)), SCRIPTS / "d3run")
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    finally:
        # Without the folder, maturin on its own refuses to pack a wheel whose d3run is stale or absent.
        shutil.rmtree(SCRIPTS.parent)


def _prepare() -> None:
    if not shutil.which("cargo"):
        sys.exit("error: building d3pack needs Rust\n\nhint: get it from https://rustup.rs, or use a wheel")
    SCRIPTS.mkdir(parents=True, exist_ok=True)


def _build_d3run(maturin_arguments: list[str]) -> str:
    shared = argparse.ArgumentParser(allow_abbrev=False)
    shared.add_argument("--profile", default="release")
    shared.add_argument("--target")
    chosen, _ = shared.parse_known_args(maturin_arguments)
    # With the extension selected too, dependencies get the same features in both builds, and are built once.
    command = ["cargo", "build", "--locked", "-p", "d3pack-host", "-p", "d3pack-wheel", "--example", "d3run"]
    command += ["--profile", chosen.profile, *(["--target", chosen.target] if chosen.target else [])]
    built = subprocess.run([*command, "--message-format", "json-render-diagnostics"], stdout=subprocess.PIPE)
    if built.returncode != 0:
        sys.exit("error: cargo could not build d3run; its reasons are above")
    messages = [json.loads(line) for line in built.stdout.splitlines() if line.startswith(b"{")]
    return next(message["executable"] for message in messages if message.get("executable"))
