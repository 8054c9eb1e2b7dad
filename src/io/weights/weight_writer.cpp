#include "io/weights/weight_writer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/output_file.h"
#include "io/weights/safetensors.h"

namespace shardtune {
namespace {

void append_values(OutputFile& file, const PendingTensor& tensor, DType dtype) {
  const std::vector<float> values = tensor.values();
  ST_ASSERT(std::ssize(values) == element_count(tensor.shape));
  const float limit = dtype == DType::F16 ? 65504 : std::numeric_limits<float>::max();
  const auto unfit = std::ranges::find_if_not(values, [&](float x) {
    return std::fabs(x) <= limit || (tensor.may_be_infinite && std::isinf(x));
  });
  if (unfit != values.end()) {
    refuse("{} holds {}, which is no finite {} value{}", tensor.name, *unfit, name_of(dtype),
           std::isfinite(*unfit) ? "; set dtype to bf16 or fp32" : "");
  }
  std::vector<std::byte> piece(std::min(kMiB, std::ssize(values)) * size_of(dtype));
  for (int64_t first = 0; first < std::ssize(values); first += kMiB) {
    const int64_t count = std::min(kMiB, std::ssize(values) - first);
    from_float(&values[first], count, dtype, piece.data());
    file.append(piece.data(), count * size_of(dtype));
  }
}

}  // namespace

void write_weights(const Path& folder, const std::vector<PendingTensor>& tensors, DType dtype,
                   int64_t shard_bytes) {
  std::vector<std::vector<TensorRecord>> shards(1);
  int64_t total_bytes = 0;
  int64_t room = shard_bytes;
  for (const PendingTensor& tensor : tensors) {
    const TensorRecord record{tensor.name, dtype, tensor.shape};
    if (record.bytes() > room && !shards.back().empty()) {
      shards.emplace_back();
      room = shard_bytes;
    }
    shards.back().push_back(record);
    room -= record.bytes();
    total_bytes += record.bytes();
  }

  std::vector<Json::Member> index;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const std::string name = shards.size() == 1 ? "model.safetensors"
                                                : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                              shard + 1, shards.size());
    log::info("writing {}", (folder / name).string());
    OutputFile file(folder / name);
    file.append(safetensors_header(shards[shard]));
    for (const PendingTensor& tensor :
         std::span(tensors).subspan(index.size(), shards[shard].size())) {
      append_values(file, tensor, dtype);
      index.emplace_back(tensor.name, name);
    }
    file.commit();
  }
  if (shards.size() == 1) return;
  write_json(folder / "model.safetensors.index.json",
             {{"metadata", {{"total_size", total_bytes}}}, {"weight_map", Json::object(index)}});
}

}  // namespace shardtune
