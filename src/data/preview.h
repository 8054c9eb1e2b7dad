#pragma once
// Examples as the model will see them, for people and for scripts.

#include <cstdint>
#include <string>

#include "core/files.h"
#include "data/dataset.h"

namespace shardtune::data {

// {"input_ids": [...], "labels": ...}, as transformers would take it. An encoder-decoder's example
// has `decoder_input_ids` too, and for speech `audio` names the clip and the ids are the decoder's.
std::string example_json(const Dataset& dataset, int64_t index);

// The first `count` examples with their trained tokens marked; as ids if there is no tokenizer.
std::string preview(const Dataset& dataset, const Path& tokenizer_folder, int64_t count,
                    bool color);

}  // namespace shardtune::data
