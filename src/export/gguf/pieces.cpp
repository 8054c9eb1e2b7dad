#include "export/gguf/pieces.h"

#include <algorithm>

#include "core/error.h"
#include "core/regex.h"
#include "core/shape.h"

namespace shardtune::gguf {
namespace {

std::string name_of_experts(const Architecture& architecture, const ExpertPart& part) {
  if (part.module.ends_with("down_proj")) return "ffn_down_exps.weight";
  if (architecture.joins_experts_gate_and_up) return "ffn_gate_up_exps.weight";
  return part.first_row == 0 ? "ffn_gate_exps.weight" : "ffn_up_exps.weight";
}

// Within its layer.
std::string name_of(const Architecture& architecture, const Parameter& parameter) {
  if (const auto& part = parameter.weight->of_expert) return name_of_experts(architecture, *part);
  static const Regex kOwnName(
      R"((?:model\.(?:language_model\.|text_model\.)?)?(?:layers\.\d+\.)?(.*))");
  const std::string own = kOwnName.match_start(parameter.name, 1).value_or("");
  const auto& names = architecture.names;
  if (const auto whole = names.find(own); whole != names.end()) return whole->second;
  const size_t dot = own.rfind('.');
  const auto module = names.find(own.substr(0, dot));
  if (module == names.end())
    refuse("llama.cpp's {} has no place for {}", architecture.name, parameter.name);
  return module->second + own.substr(dot);
}

bool head_is_tied(const std::map<std::string, Piece>& pieces) {
  const Parameter& head = pieces.at("output.weight").parts.front();
  const Parameter& embedding = pieces.at("token_embd.weight").parts.front();
  return head.weight->source == embedding.weight->source && !head.is_changed() &&
         !embedding.is_changed();
}

}  // namespace

int64_t Piece::rows() const {
  return experts > 0 ? weight().layout.rows * std::ssize(parts) / experts : weight().shape.front();
}

int64_t Piece::cols() const {
  return experts > 0 ? weight().layout.cols : element_count(weight().shape) / rows();
}

std::vector<int64_t> Piece::stacked(std::vector<int64_t> shape) const {
  if (experts > 0) shape.insert(shape.begin(), experts);
  return shape;
}

std::vector<Piece> pieces_of(const Architecture& architecture, const BuiltModel& built) {
  std::map<std::string, Piece> by_name;
  for (const Parameter& parameter : parameters_of(built)) {
    const std::string own = name_of(architecture, parameter);
    const int layer = parameter.weight->block;
    const std::string name = layer == kNoBlock ? own : fmt::format("blk.{}.{}", layer, own);
    const Piece blank{name, own.substr(0, own.find('.')), layer};
    Piece& piece = by_name.try_emplace(name, blank).first->second;
    piece.parts.push_back(parameter);
    if (const auto& part = parameter.weight->of_expert)
      piece.experts = std::max(piece.experts, part->expert + 1);
  }
  if (head_is_tied(by_name)) {
    by_name.erase("output.weight");
  } else if (!architecture.has_own_head) {
    refuse("llama.cpp's {} always ties the head to the embedding, and here they differ",
           architecture.name);
  }

  std::vector<Piece> pieces;
  for (auto& [name, piece] : by_name) {
    std::ranges::sort(piece.parts, {}, [](const Parameter& parameter) {
      const ExpertPart part = parameter.weight->of_expert.value_or(ExpertPart());
      return std::pair(part.expert, part.first_row);
    });
    if (const auto found = architecture.arrangements.find(piece.stem);
        found != architecture.arrangements.end())
      piece.arrangement = found->second;
    pieces.push_back(std::move(piece));
  }
  // So that llama.cpp reads the file from front to back.
  std::ranges::stable_sort(pieces, {}, &Piece::layer);
  return pieces;
}

std::vector<float> arranged(std::vector<float> values, int64_t cols,
                            const Arrangement& arrangement) {
  const auto& [rows, columns, scale, then] = arrangement;
  if (!rows.empty() || !columns.empty()) {
    const std::vector<float> before = values;
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      const int64_t row = index / cols;
      const int64_t col = index % cols;
      values[index] =
          before[(rows.empty() ? row : rows[row]) * cols + (columns.empty() ? col : columns[col])];
    }
  }
  for (float& value : values) value = then != nullptr ? then(value * scale) : value * scale;
  return values;
}

}  // namespace shardtune::gguf
