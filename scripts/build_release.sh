#!/usr/bin/env bash
# Builds the Python wheel and the program for this machine's platform, into dist/. It needs Rust, a C compiler and Python 3.10.
#
# Usage: scripts/build_release.sh [FEATURES]    for example, cuda,opencl
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target="${CARGO_TARGET_DIR:-target}"
python3 -m venv "$target/release-tools"
"$target/release-tools/bin/pip" install --quiet --disable-pip-version-check maturin==1.17.3
"$target/release-tools/bin/maturin" build --release --manifest-path python/Cargo.toml --features "${1:-}" --out dist
cargo build --locked --release -p hushloop --features "${1:-}"
cp "$target/release/hushloop" dist/
ls -l dist
