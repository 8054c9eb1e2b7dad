#pragma once
// The passes that know particular ops. None changes a result, beyond rounding.

#include "graph/decode_spec.h"
#include "graph/graph.h"

namespace shardtune::ops {

// Makes a forward graph compute once what TokenStream::computed_rows marks as shared. It comes
// before any other pass.
void share_prefixes(Graph& graph);

// Whether each token sees only those before it in its own sequence.
inline bool is_decoder(const Graph& graph) { return graph.sharing.has_value(); }
// Makes a decoder's forward graph run one member's part of each batch, and still give the whole
// batch's results. It comes before any other pass, and in the place of share_prefixes.
void split_sequences(Graph& graph, int members);

// Turns the linears of a block that share an input into one product, and gives each product its
// LoraDown, unless it is `decoding`. Every graph goes through this.
void join_linears(Graph& graph, bool decoding = false);

// Moves additions into the op that makes their later operand, and LoRA's thin products into the
// activation next to them. Comes after differentiation, if there is any.
void fuse(Graph& graph);

// Lets norms and activations write in FP8 what FP8 products read. Comes after recompute.
void round_at_source(Graph& graph, const Sizing& sizing);

// Unpacks the frozen weights of the first `lasting_blocks` once for the whole run. In the others, a
// product that is recomputed may leave its matrix to the backward pass. Comes after recompute.
void keep_unpacked(Graph& graph, const Sizing& sizing, int lasting_blocks, bool from_recompute);

// Makes a forward graph's only results a token for each label, drawn from its last head. It comes
// before any other pass.
void draw_tokens(Graph& graph, const DecodeSpec& spec);

// Makes a forward graph keep keys, values and states between runs. See Decoding for how it is fed.
void cache_keys(Graph& graph, const DecodeSpec& spec);
// Whether some layer keeps a state, which only one sequence can go on from.
bool keeps_states(const Graph& graph);

}  // namespace shardtune::ops
