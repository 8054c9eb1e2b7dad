#pragma once
// Which of our parameters make up each of llama.cpp's tensors.

#include <string>
#include <vector>

#include "export/gguf/architecture.h"
#include "export/parameters.h"

namespace shardtune::gguf {

struct Piece {
  std::string name;  // whole, such as blk.3.attn_q.weight
  std::string stem;  // attn_q
  int layer = kNoBlock;
  std::vector<Parameter> parts;  // one, or each expert's in turn
  int64_t experts = 0;
  Arrangement arrangement;

  const Weight& weight() const { return *parts.front().weight; }
  // Of one expert. A vector has one column.
  int64_t rows() const;
  int64_t cols() const;
  // With the experts first, if it has any.
  std::vector<int64_t> stacked(std::vector<int64_t> shape) const;
};

// Leaves out a head that is still tied.
std::vector<Piece> pieces_of(const Architecture& architecture, const BuiltModel& built);

// A matrix of that many columns, as llama.cpp holds it.
std::vector<float> arranged(std::vector<float> values, int64_t cols,
                            const Arrangement& arrangement);

}  // namespace shardtune::gguf
