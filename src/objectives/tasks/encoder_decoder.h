#pragma once
// What the tasks of an encoder-decoder share: a target, as the decoder's input and labels.

#include "objectives/tasks/language_model.h"

namespace shardtune::objectives {

class EncoderDecoder : public LanguageModel {
 public:
  using LanguageModel::LanguageModel;

  std::string show(const data::Example& example, const Printer& printer) const final;

 protected:
  // Labels as they are given, less any padding at their end. Nothing if the row has text instead.
  static std::optional<std::vector<int32_t>> given_labels(const data::Context& context,
                                                          const data::Row& row);
  // Appends the row's target and the end token to the labels.
  static void add_target(const data::Context& context, const data::Row& row, data::Encoded& result);
  // Makes the decoder's input from the labels, of which the first `prompt_labels` are its prompt.
  void shift_labels(const data::Context& context, size_t prompt_labels,
                    data::Encoded& result) const;
};

}  // namespace shardtune::objectives
