#include "io/peft/expert_adapters.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/json.h"
#include "core/regex.h"

namespace shardtune {
namespace {

// The adapters of one layer's linear, such as gate_proj, by expert.
struct Linears {
  std::vector<std::string> modules;
  int64_t rank = 0;
};

// Mixtral's block has another name now.
std::string renamed(std::string name, std::string_view old_block) {
  const size_t at = name.find(old_block);
  return at == std::string::npos ? name : name.replace(at, old_block.size(), "mlp");
}

class Fuser {
 public:
  Fuser(const PeftAdapter& old, const Path& file) : old_(old), file_(file) {}

  // Empty if the experts have no adapter on that linear.
  Linears find(const std::string& experts, std::string_view linear) const {
    Linears found;
    for (int expert = 0;; ++expert) {
      const std::string module = fmt::format("{}.{}.{}", experts, expert, linear);
      const NamedTensor* a = find_tensor(old_.tensors, module + ".lora_A.weight");
      if (a == nullptr) return found;
      found.modules.push_back(module);
      found.rank = std::max(found.rank, a->shape[0]);
    }
  }

  // Each part takes ranks of its own, and B holds the scale. Returns the rank.
  int64_t fuse(const std::vector<Linears>& parts, const std::string& to,
               std::vector<NamedTensor>& out) const {
    const auto experts = std::ssize(parts[0].modules);
    const int64_t in = factor(parts[0].modules[0], 'A').shape[1];
    const int64_t rows = factor(parts[0].modules[0], 'B').shape[0];
    int64_t rank = 0;
    for (const Linears& part : parts) rank += part.rank;
    std::vector<float> a(experts * rank * in);
    std::vector<float> b(parts.size() * rows * rank * experts);
    int64_t first_rank = 0;
    int64_t first_row = 0;
    for (const Linears& part : parts) {
      if (std::ssize(part.modules) != experts)
        refuse("{}: {} needs an adapter on the gate and on the up of every expert", file_.string(),
               to);
      for (int64_t e = 0; e < experts; ++e) {
        const NamedTensor& own_a = factor(part.modules[e], 'A');
        const NamedTensor& own_b = factor(part.modules[e], 'B');
        if (own_a.shape[1] != in || own_b.shape[0] != rows)
          refuse("{}: {} differs in size from the first expert", file_.string(), part.modules[e]);
        std::ranges::copy(own_a.floats(), &a[(e * rank + first_rank) * in]);
        const auto scale = static_cast<float>(old_.config.scale_of(part.modules[e]));
        const std::vector<float> values = own_b.floats();
        for (int64_t i = 0; i < std::ssize(values); ++i) {
          const int64_t row = first_row + i / own_b.shape[1];
          b[(row * rank + first_rank + i % own_b.shape[1]) * experts + e] = values[i] * scale;
        }
      }
      first_rank += part.rank;
      first_row += rows;
    }
    out.push_back(NamedTensor::of_floats(to + ".lora_A.weight", {experts * rank, in}, a));
    out.push_back(NamedTensor::of_floats(to + ".lora_B.weight", {first_row, rank * experts}, b));
    return rank;
  }

 private:
  const NamedTensor& factor(const std::string& module, char which) const {
    return *find_tensor(old_.tensors, fmt::format("{}.lora_{}.weight", module, which));
  }

  const PeftAdapter& old_;
  const Path& file_;
};

}  // namespace

bool is_fused_experts(std::string_view module) {
  return module.ends_with(".experts") || module.ends_with(".experts.base_layer");
}

void fuse_expert_adapters(PeftAdapter& adapter, const Path& file) {
  const Regex of_one_expert(
      R"((.*\.experts)\.\d+\.(?:w[123]|(?:gate|up|down)_proj)\.lora_[AB]\.weight)");
  std::map<std::string, size_t> tensors_in_layer;
  std::vector<NamedTensor> tensors;
  for (const NamedTensor& tensor : adapter.tensors) {
    if (const std::optional<std::string> layer = of_one_expert.match_start(tensor.name, 1)) {
      ++tensors_in_layer[*layer];
    } else {
      tensors.push_back(tensor);
    }
  }
  const Fuser fuser(adapter, file);
  LoraConfig config = adapter.config;
  for (const auto& [stored, count] : tensors_in_layer) {
    const bool is_mixtral = stored.ends_with("block_sparse_moe.experts");
    const std::string experts = renamed(stored, "block_sparse_moe");
    const Linears gate = fuser.find(stored, is_mixtral ? "w1" : "gate_proj");
    const Linears up = fuser.find(stored, is_mixtral ? "w3" : "up_proj");
    const Linears down = fuser.find(stored, is_mixtral ? "w2" : "down_proj");
    if (2 * (gate.modules.size() + up.modules.size() + down.modules.size()) != count ||
        gate.modules.empty() != up.modules.empty()) {
      refuse("{}: in {}, all experts need the same adapters, and gate needs up", file.string(),
             stored);
    }
    const auto add = [&](const std::vector<Linears>& parts, const char* tensor,
                         const char* wrapper) {
      if (parts[0].modules.empty()) return;
      const int64_t rank = fuser.fuse(parts, experts + wrapper, tensors);
      const std::string& name = config.target_parameters.emplace_back(experts + tensor);
      const auto ranks = static_cast<double>(rank);
      config.rank_pattern.emplace(config.rank_pattern.begin(), name, rank);
      config.alpha_pattern.emplace(config.alpha_pattern.begin(), name,
                                   config.use_rslora ? std::sqrt(ranks) : ranks);
    };
    add({gate, up}, ".gate_up_proj", down.modules.empty() ? "" : ".base_layer");
    add({down}, ".down_proj", "");
  }
  for (NamedTensor& tensor : tensors) {
    if (tensor.name.find(".block_sparse_moe.gate.") != std::string::npos)
      tensor.name = renamed(tensor.name, "block_sparse_moe");
  }
  adapter.tensors = std::move(tensors);
  adapter.config = std::move(config);
}

void refuse_swapped_experts(const PeftAdapter& adapter, const Path& config_file) {
  const auto version = JsonObject::read(config_file).get<std::string>("peft_version", "");
  if (!version.starts_with("0.18.") && !version.starts_with("0.19.0")) return;
  for (const NamedTensor& a : adapter.tensors) {
    if (!a.name.ends_with(".experts.lora_A.weight")) continue;
    const std::string experts = a.name.substr(0, a.name.rfind(".lora_A"));
    if (find_tensor(adapter.tensors, experts + ".base_layer.lora_A.weight") != nullptr ||
        find_tensor(adapter.tensors, experts + ".lora_B.weight")->shape[0] != a.shape[1]) {
      continue;
    }
    refuse(
        "{}: PEFT {} may have saved {} transposed, and its shape does not tell; train it with PEFT "
        "0.19.1 or later",
        config_file.string(), version, a.name);
  }
}

}  // namespace shardtune
