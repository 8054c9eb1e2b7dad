#include "export/gguf/file.h"

#include <ggml-cpp.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/math.h"
#include "core/output_file.h"
#include "core/shape.h"
#include "data/workers.h"

namespace shardtune::gguf {
namespace {

ggml_type ggml_type_of(Type type) {
  constexpr std::array kTypes = {GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16, GGML_TYPE_Q8_0,
                                 GGML_TYPE_Q5_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K};
  return kTypes.at(static_cast<size_t>(type));
}

struct Setter {
  gguf_context* header;
  const char* key;

  void operator()(bool value) const { gguf_set_val_bool(header, key, value); }
  void operator()(uint32_t value) const { gguf_set_val_u32(header, key, value); }
  void operator()(float value) const { gguf_set_val_f32(header, key, value); }
  void operator()(const std::string& value) const { gguf_set_val_str(header, key, value.c_str()); }
  void operator()(const std::vector<int32_t>& values) const {
    gguf_set_arr_data(header, key, GGUF_TYPE_INT32, values.data(), values.size());
  }
  void operator()(const std::vector<float>& values) const {
    gguf_set_arr_data(header, key, GGUF_TYPE_FLOAT32, values.data(), values.size());
  }
  void operator()(const std::vector<std::string>& values) const {
    std::vector<const char*> texts(values.size());
    std::ranges::transform(values, texts.begin(), &std::string::c_str);
    gguf_set_arr_str(header, key, texts.data(), texts.size());
  }
};

std::string header_of(const Settings& settings, const std::vector<TypedTensor>& tensors) {
  const gguf_context_ptr header(gguf_init_empty());
  for (const auto& [key, value] : settings) std::visit(Setter{header.get(), key.c_str()}, value);
  const ggml_context_ptr shapes(
      ggml_init({.mem_size = tensors.size() * ggml_tensor_overhead(), .no_alloc = true}));
  for (const auto& [tensor, type] : tensors) {
    const std::vector<int64_t> fastest_first(tensor.shape.rbegin(), tensor.shape.rend());
    ggml_tensor* entry =
        ggml_new_tensor(shapes.get(), ggml_type_of(type), static_cast<int>(fastest_first.size()),
                        fastest_first.data());
    gguf_add_tensor(header.get(), ggml_set_name(entry, tensor.name.c_str()));
  }
  std::string bytes(gguf_get_meta_size(header.get()), 0);
  gguf_get_meta_data(header.get(), bytes.data());
  return bytes;
}

std::string encoded(const PendingTensor& tensor, ggml_type type, data::Workers& workers) {
  const std::vector<float> values = tensor.values();
  ST_ASSERT(std::ssize(values) == element_count(tensor.shape));
  const int64_t cols = tensor.shape.back();
  const int64_t rows = std::ssize(values) / cols;
  const size_t size = rows * ggml_row_size(type, cols);
  std::string bytes(GGML_PAD(size, GGUF_DEFAULT_ALIGNMENT), 0);

  std::vector<std::future<void>> jobs;
  const int64_t rows_each = ceil_div(kMiB, cols);
  for (int64_t first = 0; first < rows; first += rows_each) {
    jobs.push_back(workers.submit([&, first] {
      ggml_quantize_chunk(type, values.data(), bytes.data(), first * cols,
                          std::min(rows_each, rows - first), cols, nullptr);
    }));
  }
  for (std::future<void>& job : jobs) job.get();
  if (!ggml_validate_row_data(type, bytes.data(), size)) {
    refuse("{} holds values that are not finite in {}; try gguf_type: bf16", tensor.name,
           ggml_type_name(type));
  }
  return bytes;
}

}  // namespace

void require_ggml() {}

void write_file(const Path& path, const Settings& settings,
                const std::vector<TypedTensor>& tensors) {
  if (path.has_parent_path()) make_folder(path.parent_path());
  OutputFile file(path);
  file.append(header_of(settings, tensors));
  data::Workers workers(0);
  for (const auto& [tensor, type] : tensors)
    file.append(encoded(tensor, ggml_type_of(type), workers));
  file.commit();
}

}  // namespace shardtune::gguf
