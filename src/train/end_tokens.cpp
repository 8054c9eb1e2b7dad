#include "train/end_tokens.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "io/weights/weight_store.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

// Weight decay shrinks the rows of unseen tokens to far below this; trained rows are near 0.01.
constexpr float kBlank = 1e-6F;

bool row_is_blank(const WeightStore& store, const StoredTensor& matrix, int64_t row) {
  if (matrix.shape.size() != 2 || row >= matrix.shape[0] || !is_floating(matrix.dtype))
    return false;
  std::vector<std::byte> bytes(matrix.shape[1] * size_of(matrix.dtype));
  store.read(matrix, row * std::ssize(bytes), std::ssize(bytes), bytes.data());
  std::vector<float> values(matrix.shape[1]);
  to_float(bytes.data(), matrix.dtype, std::ssize(values), values.data());
  return std::ranges::all_of(values, [](float value) { return std::abs(value) < kBlank; });
}

}  // namespace

void warn_of_untrained_end_tokens(const Setup& setup, const BuiltModel& built) {
  if (!setup.store || !setup.objective->generates() || setup.model.facts().source != Source::None ||
      !Tokenizer::exists_in(setup.tokenizer_folder))
    return;
  for (const int32_t id : setup.data.train.findings().end_ids) {
    bool is_blank = false;
    for (const auto& [module, treatment] : built.modules) {
      const bool is_by_token = (module.is_head || module.kind == ModuleKind::Embedding) &&
                               module.out_features == setup.model.facts().vocabulary;
      if (!is_by_token || treatment.trained_whole) continue;
      if (treatment.tokens && std::ranges::count(treatment.tokens->ids, id) > 0) continue;
      const StoredTensor* matrix = setup.store->find(module.path + ".weight");
      is_blank = is_blank || (matrix != nullptr && row_is_blank(*setup.store, *matrix, id));
    }
    if (!is_blank) continue;
    log::warn(
        "answers end with {} (id {}), which the base model never learned and LoRA cannot teach it, "
        "so it may never stop; list it in added_tokens, or use a chat_template that ends with a "
        "token it knows",
        Tokenizer::open(setup.tokenizer_folder).token(id), id);
  }
}

}  // namespace shardtune
