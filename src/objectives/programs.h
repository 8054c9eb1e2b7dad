#pragma once
// The ways that commands run an objective's graph, and the results that each hands back.

#include <optional>
#include <vector>

#include "models/model.h"
#include "plan/plan.h"

namespace shardtune {

class Objective;

namespace programs {
inline constexpr const char* kTrain = "train";
inline constexpr const char* kEvaluate = "evaluate";  // every result
inline constexpr const char* kClassify = "classify";
inline constexpr const char* kDecode = "decode";
}  // namespace programs

namespace results {
inline constexpr const char* kLosses = "losses";    // for each label
inline constexpr const char* kClasses = "classes";  // for each label
inline constexpr const char* kLogits = "logits";    // for each label; a classifier has them
inline constexpr const char* kFigures = "figures";  // optional; training steps hand these back too
}  // namespace results

struct Workload {
  Bucket limits;
  bool training = false;
  bool shares_prefixes = false;  // in training
  bool evaluating = false;
  bool classifying = false;
  std::optional<DecodeSpec> decoding;  // `limits` need not hold it
};

std::vector<ProgramSpec> programs_for(const Graph& model, const Workload& workload,
                                      bool cuda_graphs);

// As it was planned, which may be for fewer sequences than were wished for.
const DecodeSpec& decode_spec_of(const Plan& plan);

// Fills in what the objective decides, and ends the model with its loss.
BuiltModel build_for(const Objective& objective, const Model& model, BuildSettings settings,
                     double router_aux_loss_coef = 0);

}  // namespace shardtune
