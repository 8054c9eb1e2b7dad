#!/usr/bin/env bash
# Installs a build into an empty folder, moves it, and trains with its program and its library.
#
#   tests/install/install_test.sh build
set -euxo pipefail

build=$(realpath "$1")
fixtures=$(realpath "$(dirname "$0")/../fixtures/models")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export SHARDTUNE_CACHE=$work/cache CUDA_VISIBLE_DEVICES=
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
unset SHARDTUNE

cmake --install "$build" --prefix staged >/dev/null
mv staged usr
readonly share=usr/share/shardtune

for library in arrow ggml; do
  if compgen -G "usr/lib*/shardtune/lib$library*"; then
    grep -rqi license "usr/share/doc/shardtune/licenses/$library"
  fi
done

usr/bin/shardtune plan $share/configs/mistral-7b.yaml \
  --model_name_or_path $share/configs/shapes/mistral-7b | grep 'base weights'
$share/launch/mpirun.sh -np 1 --model_name_or_path "$fixtures/llama" \
  --train_file "$fixtures/adamw/train.jsonl" --max_steps 2 --output_dir by-program
test -s by-program/adapter/adapter_model.safetensors
$share/launch/single-gpu.sh --model_name_or_path "$fixtures/llama" \
  --train_file "$fixtures/adamw/train.jsonl" 2>refusal && exit 1
grep 'device: cuda, but this process has no working GPU' refusal

cmake -S $share/examples/library -B outside -DCMAKE_PREFIX_PATH="$work/usr" >/dev/null
cmake --build outside
outside/fine_tune "$fixtures/llama" "$fixtures/adamw/train.jsonl" >losses
grep 'step 20: loss' losses
test -s output/adapter/adapter_model.safetensors
