// A merged model in one file.

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "export/gguf/gguf.h"
#include "export/gguf/modelfile.h"
#include "export/gguf/pieces.h"
#include "export/gguf/vocabulary.h"
#include "export/serving.h"

namespace shardtune::gguf {
namespace {

// llama.cpp's numbers, in the order of GgufType.
constexpr std::array<uint32_t, 4> kFileTypes = {1, 32, 7, 15};
constexpr int64_t kSmallBlock = 32;
constexpr int64_t kLargeBlock = 256;

// Where four bits hurt most, by llama.cpp's own recipe for q4_k_m.
bool needs_more_bits(const Piece& piece, int64_t depth, bool is_head) {
  if (is_head) return true;
  if (piece.stem != "attn_v" && !piece.stem.starts_with("ffn_down")) return false;
  const int64_t layer = piece.layer;
  return layer < depth / 8 || layer >= 7 * depth / 8 || (layer - depth / 8) % 3 == 2;
}

Type type_for(const Piece& piece, GgufType wanted, bool with_more_bits) {
  const bool is_multiplied = piece.cols() > 1 && piece.stem != "ssm_conv1d";
  // Rounding a router would change which experts are chosen.
  if (!is_multiplied || piece.stem.starts_with("ffn_gate_inp")) return Type::F32;
  if (wanted == GgufType::Bf16) return Type::Bf16;
  if (wanted == GgufType::F16 || piece.cols() % kSmallBlock != 0) return Type::F16;
  if (wanted == GgufType::Q8) return Type::Q8_0;
  if (piece.cols() % kLargeBlock != 0) return with_more_bits ? Type::Q8_0 : Type::Q5_0;
  return with_more_bits ? Type::Q6_K : Type::Q4_K;
}

PendingTensor merged_tensor(const Setup& setup, const Architecture& architecture,
                            const Piece& piece) {
  const bool adds_one =
      piece.weight().role == WeightRole::Gain && architecture.adds_one(piece.stem);
  const auto values = [&setup, &piece, adds_one] {
    std::vector<float> all = merged_values(setup, piece.parts.front());
    for (const Parameter& part : std::span(piece.parts).subspan(1))
      std::ranges::copy(merged_values(setup, part), std::back_inserter(all));
    if (adds_one) std::ranges::for_each(all, [](float& gain) { gain += 1; });
    return arranged(std::move(all), piece.cols(), piece.arrangement);
  };
  if (piece.cols() == 1) return {piece.name, {piece.rows()}, values};
  return {piece.name, piece.stacked({piece.rows(), piece.cols()}), values};
}

// Within a window, attending to everything is the same.
void keep_within_window(const Outline& model, Architecture& architecture) {
  int64_t context = model.max_positions;
  for (const auto& [index, layer] : model.layers) {
    if (layer.attention.window > 0) context = std::min(context, layer.attention.window);
  }
  if (architecture.has_windows || context == model.max_positions) return;
  log::warn("llama.cpp has no sliding window for this family, so the file's context is {} tokens",
            context);
  architecture.settings["context_length"] = count(context);
}

}  // namespace

void check_destination(const Path& to) {
  require_ggml();
  if (to.extension() != ".gguf")
    refuse("to: with format: gguf, it names a file that ends in .gguf");
  if (std::filesystem::exists(to)) refuse("to: {} exists; give a new file", to.string());
}

void write_model(const Setup& setup) {
  const CommandSettings& command = setup.options.command;
  const BuiltModel built = build_adapted(setup);
  const Outline model = outline_of(setup, built);
  Architecture architecture = architecture_of(model);
  keep_within_window(model, architecture);

  const std::optional<ChatTemplate> chat = served_template(setup);
  Settings settings = vocabulary_of(setup, chat);
  settings["general.architecture"] = architecture.name;
  settings["general.name"] = Path(command.to).stem().string();
  settings["general.file_type"] = kFileTypes.at(static_cast<size_t>(command.gguf_type));
  settings["general.quantization_version"] = count(2);
  for (const auto& [key, value] : architecture.settings)
    settings[architecture.name + "." + key] = value;

  const std::vector<Piece> pieces = pieces_of(architecture, built);
  const char* head =
      std::ranges::count(pieces, "output", &Piece::stem) > 0 ? "output" : "token_embd";
  std::vector<TypedTensor> tensors;
  tensors.reserve(architecture.constants.size() + pieces.size());
  for (const PendingTensor& constant : architecture.constants) tensors.push_back({constant});
  for (const Piece& piece : pieces) {
    tensors.push_back({merged_tensor(setup, architecture, piece),
                       type_for(piece, command.gguf_type,
                                needs_more_bits(piece, model.depth, piece.stem == head))});
  }
  const std::string modelfile = modelfile_for(setup, chat);
  write_file(command.to, settings, tensors);

  Path beside = Path(command.to).replace_filename("Modelfile");
  if (std::filesystem::exists(beside)) beside = command.to + ".Modelfile";
  shardtune::write_file(beside, modelfile);
  log::info("for Ollama: ollama create NAME -f {}", beside.string());
}

}  // namespace shardtune::gguf
