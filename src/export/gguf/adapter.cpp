// An adapter that llama.cpp applies to a base of its own format.

#include "core/error.h"
#include "core/log.h"
#include "export/gguf/gguf.h"
#include "export/gguf/pieces.h"
#include "export/serving.h"
#include "models/adapter/lora.h"

namespace shardtune::gguf {
namespace {

void refuse_what_needs_merging(const Architecture& architecture, const Piece& piece, bool is_tied) {
  const Parameter& first = piece.parts.front();
  if (first.weight->trainable) {
    refuse("{} is trained whole, which a GGUF adapter cannot hold; use merge --format gguf",
           first.name);
  }
  const std::optional<AdapterSpec>& adapter = first.treatment.adapter;
  if (first.treatment.tokens || (adapter && adapter->magnitude)) {
    refuse("a GGUF adapter cannot hold {}; use merge --format gguf",
           adapter ? "DoRA's magnitudes" : "the rows of added tokens");
  }
  const bool is_missing = is_tied && first.is_head;
  if (adapter && (is_missing || piece.stem == "token_embd" ||
                  architecture.takes_no_adapter.contains(piece.stem))) {
    refuse("llama.cpp cannot apply an adapter on {}; use merge --format gguf", first.name);
  }
}

// llama.cpp scales each by one alpha over its rank, so B takes whatever that leaves.
std::pair<PendingTensor, PendingTensor> tensors_for(const Piece& piece, const AdapterSpec& adapter,
                                                    const PeftAdapter& trained, double alpha) {
  LowRank all;
  for (const Parameter& part : piece.parts) {
    const auto [a, b] = factors_of(*part.weight, adapter, trained.tensors);
    // An expert's gate and up share one A.
    if (all.b.size() % (piece.rows() * adapter.rank) == 0)
      all.a.insert(all.a.end(), a.begin(), a.end());
    all.b.insert(all.b.end(), b.begin(), b.end());
  }
  const Arrangement& order = piece.arrangement;
  const auto scale =
      static_cast<float>(order.scale * adapter.scale * static_cast<double>(adapter.rank) / alpha);
  return {
      {piece.name + ".lora_a", piece.stacked({adapter.rank, piece.cols()}),
       [a = arranged(all.a, piece.cols(), {.columns = order.columns})] { return a; }},
      {piece.name + ".lora_b", piece.stacked({piece.rows(), adapter.rank}),
       [b = arranged(all.b, adapter.rank, {.rows = order.rows, .scale = scale})] { return b; }}};
}

}  // namespace

void write_adapter(const Setup& setup) {
  const BuiltModel built = build_adapted(setup);
  const Architecture architecture = architecture_of(outline_of(setup, built));
  const LoraConfig& config = setup.adapter->config;
  const double alpha = config.scale_of("") * static_cast<double>(config.rank);
  const std::vector<Piece> pieces = pieces_of(architecture, built);
  const std::string& embedding =
      std::ranges::find(pieces, "token_embd", &Piece::stem)->weight().source;

  std::vector<TypedTensor> tensors;
  for (const Piece& piece : pieces) {
    refuse_what_needs_merging(architecture, piece, piece.weight().source == embedding);
    if (const auto& adapter = piece.parts.front().treatment.adapter) {
      auto [a, b] = tensors_for(piece, *adapter, *setup.adapter, alpha);
      tensors.push_back({std::move(a)});
      tensors.push_back({std::move(b)});
    }
  }
  const ChatTemplate none;
  if (setup.adapter->has_vocabulary() ||
      served_template(setup).value_or(none).source !=
          find_chat_template(setup.folder, "").value_or(none).source)
    log::warn(
        "a GGUF adapter leaves out the run's own template and tokens; a merged model has them");
  write_file(setup.options.command.to,
             {{"general.type", std::string("adapter")},
              {"general.architecture", architecture.name},
              {"adapter.type", std::string("lora")},
              {"adapter.lora.alpha", real(alpha)}},
             tensors);
}

}  // namespace shardtune::gguf
