#pragma once
// The passes that know particular ops. None changes a result, beyond rounding.

#include "graph/graph.h"

namespace shardtune::ops {

// Turns the linears of a block that share an input into one product, and gives each product its
// LoraDown. Every graph goes through this first.
void join_linears(Graph& graph);

// Moves additions into the op that makes their later operand, and LoRA's thin products into the
// activation next to them. Comes after differentiation, if there is any.
void fuse(Graph& graph);

// Makes a forward graph keep keys, values and states between runs, for `sequences` sequences of up
// to `length` tokens. See MicroBatch for how it is fed.
void cache_keys(Graph& graph, int64_t sequences, int64_t length);

}  // namespace shardtune::ops
