#pragma once
// What a model is trained to do.

#include <cstdint>
#include <string_view>

namespace shardtune {

enum class Task : uint8_t {
  CausalLm,
  Seq2Seq,
  Speech,
  SequenceClassification,
  TokenClassification
};

// The value of the `task` option.
constexpr std::string_view name_of(Task task) {
  switch (task) {
    case Task::CausalLm:
      return "causal_lm";
    case Task::Seq2Seq:
      return "seq2seq";
    case Task::Speech:
      return "speech";
    case Task::SequenceClassification:
      return "sequence_classification";
    case Task::TokenClassification:
      return "token_classification";
  }
  return "";
}

constexpr bool is_classification(Task task) {
  return task == Task::SequenceClassification || task == Task::TokenClassification;
}

}  // namespace shardtune
