#pragma once
// What a model's forward pass is written in. A Scope is a cheap handle: a graph under
// construction, a module path and a block. Values are [rows, width].

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/delta_args.h"
#include "backend/expert_args.h"
#include "backend/kernel_args.h"
#include "graph/value.h"
#include "graph/weights.h"
#include "ops/module.h"

namespace shardtune {

struct Graph;
class Term;
namespace ops {
struct Projections;
}

// One stream of the batch.
struct Sequences {
  Axis axis = Axis::Tokens;
  Value ids;
  Value positions;
  Value offsets;
};

struct EmbedOptions {
  Value addend;
  Value row_scales;         // f32, one a row; scales the embedding and not the addend
  int32_t padding_id = -1;  // this row gets no gradient
  std::string tied_to;      // the full path of the module whose matrix this is
  std::string token_table;  // see Module
};

struct NormOptions {
  int64_t head_dim = 0;   // if set, each head is normalized on its own
  bool adds_one = false;  // the gain is 1 + the stored weight
  float scale = 1;        // of the result, before that is rounded
};

struct LinearOptions {
  bool bias = false;
  bool transposed = false;
  bool quantizable = true;
  bool is_head = false;  // part of a classifier: never quantized, and may be new
  bool is_router = false;
  bool is_parameter = false;  // see Module
  std::string stored_as;      // its name on disk, if that is another
};

// Which experts the tokens of one layer go to.
struct Routing {
  Value logits;
  Value routes;
  int64_t experts = 0;
  int64_t choices = 0;
};

// Where one linear of all experts lies on disk. Names are within the scope.
struct StoredExperts {
  int64_t parts = 1;  // matrices side by side, such as gate and up
  // One tensor, [experts, out, in]. Without it, one_by_one(expert, part) names each module.
  std::string fused;
  std::function<std::string(int64_t expert, int64_t part)> one_by_one;
  bool transposed = false;  // fused as [experts, in, out]
  std::string bias;         // optional; [experts, out]
};

struct HeadOptions {
  bool bias = false;
  std::string bias_name;  // the full name, if it is not "<path>.bias"
  std::string tied_to;
  bool classifier = false;  // may be new, and runs in f32
  float soft_cap = 0;       // of the logits; 0 for none
  std::string token_table;  // see Module
  float temperature = 1;    // divides the logits that a loss reads, after the cap
};

// A model's last linear, from labelled rows to logits. It runs only together with what is computed
// from the logits, so that they never exist in full.
struct HeadInput {
  std::string name;
  Value rows;
  int64_t classes = 0;
  HeadOptions options;
};

// Each has a row for each label, and is f32 unless it says otherwise.
struct HeadOutputs {
  Value losses;
  Value classes;  // int32: the likeliest, or kNoPrediction; from head_loss alone
  Value logits;   // from head_loss alone, of a classifier
  Value details;  // the columns of RowDetail; from head_scores alone, if asked for
};

// The formula behind some frequencies, for formats that store that in their place.
struct RopeFormula {
  enum class Scaling : uint8_t { None, Linear, Yarn, Other };  // Yarn with its usual settings

  double theta = 0;
  Scaling scaling = Scaling::None;
  double factor = 1;
  int64_t trained_positions = 0;
};

struct Rope {
  int64_t head_dim = 0;
  std::vector<float> frequencies;  // one for each pair of values; the rest of a head stays as it is
  float magnitude = 1;
  // If there are any, an example of more than `short_length` tokens takes these.
  std::vector<float> long_frequencies;
  int64_t short_length = 0;
  RopeFormula formula;
};

// A frozen table that attention adds to its scores; see AttentionArgs::bias.
struct RelativeBias {
  std::string tensor;  // the full name; layers that give the same one share it
  std::vector<int64_t> stored_shape;
  WeightTransform expand;  // to [2 * bias_reach + 1, heads]
};

inline constexpr const char* kTargets = "targets";

class Scope {
 public:
  // Adds `name`, which may have dots, to the path.
  Scope scope(std::string_view name) const;
  // The same, and begins a new block: the unit of recompute and of sharding.
  Scope block(std::string_view name) const;

  Sequences tokens() const;
  Sequences source() const;
  // Further inputs that the host derives from the batch.
  Value integer_input(Axis axis, FillIntegers fill, int32_t padding = 0) const;
  Value row_scale_input(Axis axis, FillFloats fill) const;
  // One of MicroBatch::columns.
  Value column(const std::string& name, Axis axis, int64_t width = 1) const;
  // MicroBatch::features, with `frames_per_row` rows for each row of the source.
  Value features(int64_t width, int64_t frames_per_row) const;

  int64_t width(Value x) const;
  // The nearest number that the activations' type holds.
  float rounded(float value) const;
  // For a model whose residual stream outgrows fp16: the power of two by which to hold it smaller.
  // It is 1 in the other types.
  float headroom() const;

  Value embed(std::string_view name, Value ids, int64_t count, int64_t width,
              const EmbedOptions& options = {}) const;
  Value rms_norm(std::string_view name, Value x, float epsilon,
                 const NormOptions& options = {}) const;
  // An RMS norm that has no weight. `head_dim` is as in NormOptions.
  Value normalize(Value x, float epsilon, int64_t head_dim = 0, float gain = 1) const;
  Value layer_norm(std::string_view name, Value x, float epsilon, bool bias = true) const;
  Value linear(std::string_view name, Value x, int64_t out_features,
               const LinearOptions& options = {}) const;
  // A frozen convolution along each segment of the source: width 3, padding 1, with a bias.
  Value convolution(std::string_view name, Value x, int64_t out_channels, int64_t stride) const;
  // A frozen one of each column on its own, over a token and the `taps` - 1 before it.
  Value short_convolution(std::string_view name, Value x, int64_t taps) const;
  std::vector<Value> split(Value x, const std::vector<int64_t>& widths) const;
  // The first and the second half of each head.
  std::pair<Value, Value> split_heads(Value x, int64_t heads) const;
  // `k` is optional.
  std::pair<Value, Value> rope(Value q, Value k, Value positions, const Rope& rope) const;
  // With shape.has_sinks, it reads the tensor "sinks".
  Value attention(Value q, Value k, Value v, const Sequences& queries, const Sequences& keys,
                  const AttentionShape& shape, const RelativeBias* bias = nullptr) const;
  // See DeltaArgs. It reads the tensors "A_log" and "dt_bias".
  Value delta_rule(Value q, Value k, Value v, Value a, Value b, const DeltaShape& shape) const;
  // f(x), or f(x) * multiplier.
  Value activation(Activation kind, Value x, Value multiplier = {}) const;
  Value add(Value a, Value b) const;
  Value scale(Value x, float factor) const;
  // `factors` come from row_scale_input.
  Value scale_rows(Value x, Value factors) const;
  // By a frozen tensor of `size` numbers: one for each column, or one for all.
  Value scale_columns(std::string_view tensor, Value x, int64_t size) const;

  // Mixtures of experts; backend/expert_args.h has the terms.
  Routing route(Value logits, int64_t choices) const;
  Value expert_weights(const Routing& routing, Weighing kind) const;
  // From tokens to routed rows, and from those to each token's sum.
  Value to_experts(std::string_view name, Value x, const Routing& routing, int64_t out_features,
                   const StoredExperts& stored) const;
  Value from_experts(std::string_view name, Value x, const Routing& routing, int64_t out_features,
                     const StoredExperts& stored) const;
  // See GateArgs. `routing` is null for a shared expert.
  Value gate_experts(Activation kind, const ClampedGate& clamped, Value x, Value multiplier,
                     Value weights, const Routing* routing) const;
  // For each token, the weighted sum of the rows of a frozen tensor, [experts, width].
  Value weighted_biases(std::string_view tensor, Value weights, int64_t width) const;
  // Adds each segment's balance loss over all routers so far, times weight(its count of labels),
  // to the sum of the loss's terms. Returns false if there is no router.
  bool add_balance_loss(const std::function<double(int64_t labels)>& weight) const;

  // The rows of x that MicroBatch::label_rows names.
  Value labelled_rows(Value x) const;
  // For each of those, the mean of its segment's rows. A segment has at most one label.
  Value labelled_means(Value x) const;
  // The mean over labels is the loss, each times its optional weight. SquaredError and Binary
  // read the column kTargets.
  HeadOutputs head_loss(const HeadInput& head, LossKind kind, Value weights = {}) const;
  // The same numbers for each label, as values for a loss to be built from.
  HeadOutputs head_scores(const HeadInput& head, LossKind kind, bool with_details = false) const;
  // From a row for each label to a row for each segment. `weights` are optional.
  Value segment_sum(Value x, Value weights = {}) const;
  // For each label, the sum of x over its segment's labels.
  Value sum_within_segments(Value x) const;
  // Evaluates terms for each example, which is `sequences` segments. The first is the loss. They
  // are the columns of the result, in the example's first row. `operand` is asked once a name.
  Value example_loss(const std::vector<Term>& terms, int64_t sequences,
                     const std::function<Value(const std::string&)>& operand) const;
  // The same for each label.
  Value label_loss(const std::vector<Term>& terms,
                   const std::function<Value(const std::string&)>& operand) const;

  // Lets programs hand a value back to the host.
  void result(const std::string& name, Value value) const;
  // Records `pass` as the reference model: it shares the frozen weights, and has frozen copies of
  // the trainable ones. It comes before the pass that is trained.
  Value as_reference(const std::function<Value()>& pass) const;

 private:
  struct Builder;
  friend std::shared_ptr<const Graph> build_graph(const std::function<void(Scope)>& forward,
                                                  DType dtype, const Policy& policy);
  Scope(Builder* builder, std::string path, int block)
      : builder_(builder), path_(std::move(path)), block_(block) {}
  std::string path_of(std::string_view name) const;
  Value expert_linear(std::string_view name, Value x, const Routing& routing, int64_t out_features,
                      const StoredExperts& stored, bool from_tokens) const;
  Value decomposed_linear(const ops::Projections& linear, Value x, Value keys) const;
  Value formula_loss(Axis axis, const std::vector<Term>& terms, int64_t rows_each,
                     const std::function<Value(const std::string&)>& operand) const;
  void add_head(const HeadInput& head, LossKind kind, bool is_loss, Value weights,
                const HeadOutputs& outputs) const;

  Builder* builder_;
  std::string path_;
  int block_;
};

// Runs a model's forward pass once, to record it. `dtype` is that of the activations.
std::shared_ptr<const Graph> build_graph(const std::function<void(Scope)>& forward, DType dtype,
                                         const Policy& policy);

const std::vector<Weight>& weights_of(const Graph& graph);
// By block.
std::map<int, Rope> ropes_of(const Graph& graph);

}  // namespace shardtune
