#pragma once
// Another tool's adapter, as one on the text model of a multimodal folder.

#include "setup/setup.h"

namespace shardtune {

// With the names of the whole model, and no tensors of its other towers. Null stays null.
std::shared_ptr<const LoadedAdapter> for_text_alone(std::shared_ptr<const LoadedAdapter> adapter,
                                                    const ModelFacts& model);

}  // namespace shardtune
