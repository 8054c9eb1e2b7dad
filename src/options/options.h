#pragma once
// Every setting of every command, in parts. A field has its key's name, and table.cpp says what it
// means. An empty string or list is unset. Code that needs one part is given that part alone.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/choices.h"
#include "data/settings.h"
#include "models/settings.h"
#include "objectives/table.h"
#include "plan/plan.h"
#include "runtime/job/device.h"

namespace shardtune {

inline const Choices<DeviceRequest> kDevices{
    {"auto", DeviceRequest::Auto}, {"cpu", DeviceRequest::Cpu}, {"cuda", DeviceRequest::Cuda}};
inline const Choices<std::optional<DType>> kDTypes{
    {"auto", std::nullopt}, {"bf16", DType::BF16}, {"fp16", DType::F16}, {"fp32", DType::F32}};
inline const Choices<AttentionMethod> kAttentionMethods{{"auto", AttentionMethod::Auto},
                                                        {"cudnn", AttentionMethod::Cudnn},
                                                        {"own", AttentionMethod::Own},
                                                        {"tiled", AttentionMethod::Tiled}};

struct DeviceSettings {
  DeviceRequest device = DeviceRequest::Auto;
  std::optional<DType> dtype;
  bool fp8 = false;
  AttentionMethod attention = AttentionMethod::Auto;
};

struct BatchSettings {
  int64_t per_device_train_batch_size = 4;
  std::optional<int64_t> per_device_eval_batch_size;
  int64_t gradient_accumulation_steps = 1;
  std::optional<int64_t> global_batch_size;
  double num_train_epochs = 1;
  std::optional<int64_t> max_steps;
  int64_t seed = 42;

  int64_t eval_batch_size() const {
    return per_device_eval_batch_size.value_or(per_device_train_batch_size);
  }
};

enum class Optim : uint8_t { AdamW, AdamW8Bit, PagedAdamW8Bit, PagedAdamW32Bit, Sgd };
inline const Choices<Optim> kOptims{{"adamw", Optim::AdamW},
                                    {"adamw_8bit", Optim::AdamW8Bit},
                                    {"paged_adamw_8bit", Optim::PagedAdamW8Bit},
                                    {"paged_adamw_32bit", Optim::PagedAdamW32Bit},
                                    {"sgd", Optim::Sgd}};
constexpr bool is_paged(Optim optim) {
  return optim == Optim::PagedAdamW8Bit || optim == Optim::PagedAdamW32Bit;
}
constexpr bool is_8bit(Optim optim) {
  return optim == Optim::AdamW8Bit || optim == Optim::PagedAdamW8Bit;
}

enum class Schedule : uint8_t { Linear, Cosine, Constant, ConstantWithWarmup };
inline const Choices<Schedule> kSchedules{{"linear", Schedule::Linear},
                                          {"cosine", Schedule::Cosine},
                                          {"constant", Schedule::Constant},
                                          {"constant_with_warmup", Schedule::ConstantWithWarmup}};

struct OptimizerSettings {
  Optim optim = Optim::AdamW;
  double learning_rate = 2e-4;
  double weight_decay = 0;
  double max_grad_norm = 1;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  Schedule lr_scheduler_type = Schedule::Linear;
  int64_t warmup_steps = 0;
  double warmup_ratio = 0;
};

struct MemorySettings {
  Recompute gradient_checkpointing = Recompute::Auto;
  Sharding sharding = Sharding::Auto;
  std::optional<int64_t> memory_limit;  // bytes
  bool cuda_graphs = true;
  std::string micro_batch_tokens = "auto";  // or as_given, or a number
  bool share_prefixes = true;
  int64_t sequence_split = 1;
};

enum class Strategy : uint8_t { Never, Steps, Epoch };
inline const Choices<Strategy> kStrategies{
    {"no", Strategy::Never}, {"steps", Strategy::Steps}, {"epoch", Strategy::Epoch}};

struct RunSettings {
  std::string output_dir = "output";
  bool overwrite_output_dir = false;
  int64_t logging_steps = 10;
  std::vector<std::string> report_to;
  std::string run_name;
  std::string tracker_project;
  Strategy eval_strategy = Strategy::Epoch;
  std::optional<int64_t> eval_steps;
  int64_t evals_per_epoch = 1;
  bool eval_on_start = false;
  Strategy save_strategy = Strategy::Steps;
  int64_t save_steps = 500;
  int64_t saves_per_epoch = 1;
  std::optional<int64_t> save_total_limit;
  bool load_best_model_at_end = false;
  std::string metric_for_best_model = "eval_loss";
  std::optional<bool> greater_is_better;
  std::optional<int64_t> early_stopping_patience;
  std::string resume_from_checkpoint = "auto";
  double hang_timeout = 600;
  std::optional<int64_t> max_new_tokens;
};

// What is unset is off, unless the objective or, in `chat`, the model has a value for it.
struct SamplingSettings {
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::vector<std::string> stop;
};

// For single commands. A run's config.yaml leaves them out.
enum class ExportFormat : uint8_t { HuggingFace, Gguf };
inline const Choices<ExportFormat> kExportFormats{{"hf", ExportFormat::HuggingFace},
                                                  {"gguf", ExportFormat::Gguf}};
enum class GgufType : uint8_t { F16, Bf16, Q8, Q4Mixed };
inline const Choices<GgufType> kGgufTypes{{"f16", GgufType::F16},
                                          {"bf16", GgufType::Bf16},
                                          {"q8_0", GgufType::Q8},
                                          {"q4_k_m", GgufType::Q4Mixed}};

struct CommandSettings {
  bool json = false;
  std::string gpu;
  std::optional<int64_t> world_size;
  std::optional<int64_t> ranks_per_node;
  std::string input_file;
  std::string predictions_file;
  int64_t num_return_sequences = 1;
  bool logprobs = false;
  std::string system;
  std::string checkpoint;
  std::string to;
  ExportFormat format = ExportFormat::HuggingFace;
  GgufType gguf_type = GgufType::Q8;
  int64_t num_examples = 3;
  bool profile = false;
  bool decode = false;
  int64_t prompt_length = 0;
  std::optional<double> simulated_link_gbps;  // gigabytes a second
  std::vector<std::string> folders;           // the arguments of `status` and `report`
};

struct Options {
  ModelSettings model;
  DeviceSettings compute;
  ObjectiveSettings goal;
  AdapterSettings adapter;
  data::Settings data;
  BatchSettings batch;
  OptimizerSettings optimizer;
  MemorySettings memory;
  RunSettings run;
  SamplingSettings sampling;
  CommandSettings command;

  // The keys that the user set.
  std::set<std::string> given;
  std::set<std::string> flags;  // those of them that were set on the command line
};

}  // namespace shardtune
