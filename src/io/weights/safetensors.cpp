#include "io/weights/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "core/math.h"
#include "core/output_file.h"

namespace shardtune {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor files are little-endian");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
// In the order of DType.
constexpr std::array<std::string_view, 12> kDTypeNames = {
    "F32", "BF16", "F16", "F64", "I64", "I32", "I16", "I8", "U8", "BOOL", "F8_E4M3", "F8_E8M0"};

// Its offset is from the start of the data.
TensorRecord read_entry(const JsonObject& entry, const std::string& name) {
  const auto dtype = entry.get<std::string>("dtype");
  const auto* known = std::ranges::find(kDTypeNames, dtype);
  if (known == kDTypeNames.end()) {
    refuse("{}: its type {} is not supported; use the model's bf16, fp16 or fp32 weights",
           entry.source(), dtype);
  }
  TensorRecord record{.name = name,
                      .dtype = static_cast<DType>(known - kDTypeNames.begin()),
                      .shape = entry.get<std::vector<int64_t>>("shape")};
  if (!is_plausible_shape(record.shape)) {
    refuse("{}: {} is no valid shape", entry.source(), format_shape(record.shape));
  }
  const auto range = entry.get<std::vector<int64_t>>("data_offsets");
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] ||
      range[1] - range[0] != record.bytes()) {
    refuse("{}: {} of shape {} takes {} bytes, but its data_offsets are {}", entry.source(), dtype,
           format_shape(record.shape), record.bytes(), format_shape(range));
  }
  record.offset = range[0];
  return record;
}

}  // namespace

std::vector<TensorRecord> parse_safetensors(std::string_view contents, std::string_view source) {
  const int64_t file_bytes = std::ssize(contents);
  const auto refuse_short = [&](int64_t needed) {
    refuse("{}: the file is cut short, at {} of {} bytes or more; download or copy it again",
           source, file_bytes, needed);
  };
  if (file_bytes < kLengthBytes) refuse_short(kLengthBytes);
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, contents.data(), kLengthBytes);
  if (header_bytes > kMaxHeaderBytes) refuse("{}: it is not a safetensors file", source);
  const int64_t data_start = kLengthBytes + static_cast<int64_t>(header_bytes);
  if (data_start > file_bytes) refuse_short(data_start);

  const JsonObject header(
      Json::parse(contents.substr(kLengthBytes, header_bytes), source, Json::Keys::Sorted),
      std::string(source));
  std::vector<TensorRecord> records;
  for (auto& [name, entry] : header.json().members()) {
    if (name == "__metadata__") continue;
    records.push_back(read_entry({std::move(entry), fmt::format("{}: {}", source, name)}, name));
  }
  std::ranges::sort(records, {}, [](const auto& r) { return std::pair(r.offset, r.bytes()); });

  int64_t end = data_start;
  for (TensorRecord& record : records) {
    if (record.offset != end - data_start) {
      refuse("{}: the file is damaged: {} overlaps the tensor before it, or leaves a gap", source,
             record.name);
    }
    record.offset = end;
    if (__builtin_add_overflow(end, record.bytes(), &end)) refuse_short(record.offset);
  }
  if (end > file_bytes) refuse_short(end);
  if (end < file_bytes) {
    refuse("{}: the file is damaged: {} bytes follow its last tensor", source, file_bytes - end);
  }
  return records;
}

std::string safetensors_header(std::span<const TensorRecord> tensors) {
  std::map<std::string, Json> header = {{"__metadata__", Json{{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorRecord& tensor : tensors) {
    ST_ASSERT(!header.contains(tensor.name));
    header[tensor.name] = {{"data_offsets", Json::array({offset, offset + tensor.bytes()})},
                           {"dtype", kDTypeNames.at(static_cast<size_t>(tensor.dtype))},
                           {"shape", tensor.shape}};
    offset += tensor.bytes();
  }
  std::string text = Json(header).dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::ssize(text));
  return std::string(length.begin(), length.end()) + text;
}

void write_safetensors(const Path& path, std::span<const NamedTensor> tensors) {
  std::vector<const NamedTensor*> order;
  for (const NamedTensor& tensor : tensors) order.push_back(&tensor);
  // Wide types first keeps every tensor aligned.
  std::ranges::sort(order, {}, [](const NamedTensor* tensor) {
    return std::pair(-size_of(tensor->dtype), std::string_view(tensor->name));
  });
  std::vector<TensorRecord> records;
  for (const NamedTensor* tensor : order) {
    records.push_back({tensor->name, tensor->dtype, tensor->shape});
    ST_ASSERT(records.back().bytes() == std::ssize(tensor->bytes));
  }
  OutputFile file(path);
  file.append(safetensors_header(records));
  for (const NamedTensor* tensor : order) file.append(tensor->bytes.data(), tensor->bytes.size());
  file.commit();
}

}  // namespace shardtune
