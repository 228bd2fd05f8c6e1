#!/usr/bin/env bash
# Builds the wheel, installs it outside the checkout, and runs it from an empty directory.
set -euo pipefail
python="$PWD/.venv/bin/python"
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
mkdir "$temp_directory/source" "$temp_directory/empty"
cp -r pyproject.toml README.md conf src "$temp_directory/source"  # excludes stale files in build/
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$temp_directory" "$temp_directory/source"
"$python" -m pip install --quiet --no-deps --target "$temp_directory/site" "$temp_directory"/*.whl
cd "$temp_directory/empty"
export PYTHONPATH="$temp_directory/site" LSR_HOME="$temp_directory/store"
"$python" - <<'PYTHON'
import os
import lsr_lightning.conf
from lsr_lightning.cli import main
from lsr_lightning.tasks import make_task

assert lsr_lightning.conf.__file__.startswith(os.environ["PYTHONPATH"]), lsr_lightning.conf.__file__
make_task("dclaw").spec()
for command in ("train task=ant preset=smoke steps=400", "demo", "study smoke --dry-run"):
    assert main(command.split()) == 0, command
PYTHON
