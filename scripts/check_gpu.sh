#!/usr/bin/env bash
# Checks a GPU against the CPU and times it, in under ten minutes. It needs bash, coreutils, a driver and a
# hushloop binary that was built with the device's feature, but no network and no other file of the project.
#
#   check_gpu.sh BINARY [DEVICE [PARAMS [MODEL]]]
#
# The defaults are cuda, secure-128-v2 and random:gpt2. Results go to standard output, as JSON under headings.
set -euo pipefail

if [ $# -lt 1 ] || [ $# -gt 4 ] || [ ! -f "$1" ] || [ ! -x "$1" ]; then
  echo "Usage: $0 BINARY [DEVICE [PARAMS [MODEL]]], where BINARY is the path of a hushloop program" >&2
  exit 2
fi
program=$(realpath "$1") device=${2:-cuda} params=${3:-secure-128-v2} model=${4:-random:gpt2}
limit_seconds=590

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HUSHLOOP_CACHE="$scratch/cache" HF_HUB_OFFLINE=1

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Runs the program in the time that is left.
hushloop() {
  local left=$((limit_seconds - SECONDS)) status=0
  [ "$left" -gt 0 ] || fail "the ten minutes are over"
  timeout --foreground "$left" "$program" "$@" || status=$?
  [ "$status" -ne 124 ] || fail "the ten minutes ran out in: hushloop $*"
  [ "$status" -eq 0 ] || fail "exit code $status from: hushloop $*"
}

# NVRTC is seldom on the loader's path. It may lie beside the program, in the toolkit, or in a Python package.
if [[ $device == cuda* ]]; then
  packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))' 2>/dev/null || true)
  for folder in "$(dirname "$program")" "${CUDA_HOME:-/usr/local/cuda}/lib64" "$packages"/nvidia/*/lib; do
    if compgen -G "$folder/libnvrtc.so*" >/dev/null; then
      export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder"
      break
    fi
  done
fi

echo "== Every kernel against the CPU"
hushloop bench kernels --device "$device" --json

echo "== A whole job with table lookups against the CPU, at insecure-test"
small=(--params insecure-test)
hushloop manifest "${small[@]}" --schemes tfhe --context 8 -o "$scratch/manifest"
hushloop keygen "${small[@]}" "$scratch/manifest" -o "$scratch/keys"
hushloop encrypt --keys "$scratch/keys" R -n 2 -o "$scratch/request"
job=(run "${small[@]}" --schemes tfhe --eval-keys "$scratch/keys/eval.keys" "$scratch/request")
hushloop "${job[@]}" --device cpu -o "$scratch/expected"
steps=$(hushloop "${job[@]}" --device "$device" -o "$scratch/response" --json)
echo "$steps"
[[ $steps =~ \"lookups\":[1-9] ]] || fail "the job had no lookup"
[ "$(sha256sum <"$scratch/response")" = "$(sha256sum <"$scratch/expected")" ] ||
  fail "the response of $device differs from the CPU's"
hushloop decrypt --keys "$scratch/keys" "$scratch/response" --json

echo "== One bootstrap at $params"
bootstrap=$(hushloop bench bootstrap --device "$device" --params "$params" --json)
echo "$bootstrap"
[[ $bootstrap =~ \"worst_bits\":([0-9]+) ]] && [ "${BASH_REMATCH[1]}" -ge 16 ] ||
  fail "the bootstrap has fewer than 16 bits"
[[ $bootstrap == *'"crossed_bytes":0'[,\}]* ]] || fail "polynomials crossed to the host during the bootstrap"

# The first step also copies the weights to the device, so the later ones are those to quote.
echo "== Steps of $model at $params"
hushloop generate -m "$model" a -n 2 --no-padding --ignore-eos --device "$device" --params "$params" --json

echo "PASSED in $SECONDS s"
