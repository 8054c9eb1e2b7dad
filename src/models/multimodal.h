#pragma once
// Models that put a text model beside towers for other inputs. Only the text model runs.

#include <span>
#include <string_view>

#include "models/family.h"

namespace shardtune::models {

struct Multimodal {
  std::string_view type;
  std::string_view text_types;  // those that it may hold; the first if text_config names none
  std::string_view text_model;  // its path, as transformers names it in memory
  bool tied_by_default = false;
  std::string_view classifier_stem;  // empty if transformers has no classifier for it
};

std::span<const Multimodal> multimodal_rows();

// Whether a module's path is that of one within a multimodal model's text model.
bool is_in_a_text_model(std::string_view module);

// text_config, with the keys that the whole model decides.
JsonObject text_config_of(const Multimodal& row, const Config& whole);
// Makes the text model's family that of the whole.
void wrap(const Multimodal& row, Family& family);

}  // namespace shardtune::models
