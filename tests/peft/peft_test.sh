#!/usr/bin/env bash
# Runs the example in the model card of each kind of adapter, and compares PEFT's results with ours.
# SHARDTUNE_TEST_PYTHON names a Python that has transformers, PEFT and bitsandbytes.
#
#   tests/peft/peft_test.sh build/shardtune
set -euo pipefail

python=${SHARDTUNE_TEST_PYTHON:-python3}
if ! "$python" -c 'import bitsandbytes, peft' 2>/dev/null; then
  echo "skipped: needs SHARDTUNE_TEST_PYTHON, with PEFT and bitsandbytes"
  exit 77
fi
SHARDTUNE=$(realpath "$1") "$python" "$(dirname "$0")/../../scripts/reference/check_adapters.py" \
  llama llama_whole llama_sequence gpt2_token esm_sequence esm_regression bert_sequence t5 whisper \
  gemma3_whole mistral3 modernbert_sequence qwen3_moe gpt_oss qwen3_5 gemma4
