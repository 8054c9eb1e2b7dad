#pragma once
// Which model to train, and what to put on it. Fields are named after their options.

#include <cstdint>
#include <string>
#include <vector>

#include "core/choices.h"
#include "quant/quantize.h"

namespace shardtune {

inline const Choices<Quantization> kQuantizations{{"none", Quantization::None},
                                                  {"nf4", Quantization::Nf4},
                                                  {"fp4", Quantization::Fp4},
                                                  {"int8", Quantization::Int8}};

struct ModelSettings {
  std::string model_name_or_path;
  std::string model_revision = "main";
  std::string eos_token;
  std::string bos_token;
  std::string unk_token;
  std::vector<std::string> added_tokens;
  Quantization quantization = Quantization::Nf4;
  bool double_quant = true;
  bool random_init = false;
  double router_aux_loss_coef = 0;

  // Not even a template's markers.
  bool adds_no_tokens() const { return added_tokens == std::vector<std::string>{"none"}; }
  std::vector<std::string> tokens_to_train() const {
    return adds_no_tokens() ? std::vector<std::string>() : added_tokens;
  }
};

struct AdapterSettings {
  int64_t lora_r = 16;
  double lora_alpha = 32;
  double lora_dropout = 0;
  bool use_rslora = false;
  bool use_dora = false;
  std::vector<std::string> lora_target_modules = {"all-linear"};
  std::vector<std::string> lora_target_parameters;
  std::vector<std::string> modules_to_save;
  std::string adapter_name_or_path;
};

}  // namespace shardtune
