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
  std::string_view ignored_key;  // of the text model's, which the whole model's head passes over
};

std::span<const Multimodal> multimodal_rows();

// text_config, with the keys that the whole model decides.
JsonObject text_config_of(const Multimodal& row, const Config& whole);
// Makes the text model's family that of the whole.
void wrap(const Multimodal& row, Family& family);

}  // namespace shardtune::models
