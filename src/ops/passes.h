#pragma once
// The passes that know particular ops. None changes a result, beyond rounding.

#include "graph/graph.h"

namespace shardtune::ops {

// Makes a forward graph compute once what TokenStream::computed_rows marks as shared. It comes
// before any other pass.
void share_prefixes(Graph& graph);

// Turns the linears of a block that share an input into one product, and gives each product its
// LoraDown. Every graph goes through this.
void join_linears(Graph& graph);

// Moves additions into the op that makes their later operand, and LoRA's thin products into the
// activation next to them. Comes after differentiation, if there is any.
void fuse(Graph& graph);

// Makes a forward graph keep keys, values and states between runs, for `sequences` sequences of up
// to `length` tokens. See MicroBatch for how it is fed.
void cache_keys(Graph& graph, int64_t sequences, int64_t length);

// Keeps a forward graph's head from predicting the tokens in MicroBatch::suppressed.
void suppress_tokens(Graph& graph);

}  // namespace shardtune::ops
