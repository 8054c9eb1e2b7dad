#pragma once
// Fills a member's inputs from the batch that its whole team has. MicroBatch::part says which.

#include "graph/graph.h"

namespace shardtune::ops {

// Makes an input that has rows for all tokens, or for all labels, fill in the member's own.
void fill_own_rows(Input& input, const ValueType& type);

// For each own label: its row among the member's, and its place among all labels.
void fill_own_label_rows(const MicroBatch& batch, std::span<int32_t> out);
void fill_own_labels(const MicroBatch& batch, std::span<int32_t> out);
// For each label, where it lies once the members' own are gathered.
void fill_label_slots(const MicroBatch& batch, std::span<int32_t> out);
// Where each segment begins among the member's rows.
void fill_own_offsets(const MicroBatch& batch, std::span<int32_t> out);

// The inputs of ConvolveInTeam.
void fill_own_positions(const MicroBatch& batch, std::span<int32_t> out);
FillIntegers seams_for(int64_t reach);

}  // namespace shardtune::ops
