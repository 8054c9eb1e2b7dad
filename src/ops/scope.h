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

#include "backend/kernel_args.h"
#include "graph/value.h"
#include "graph/weights.h"
#include "ops/module.h"

namespace shardtune {

struct Graph;
class Term;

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
};

struct NormOptions {
  int64_t head_dim = 0;   // if set, each head is normalized on its own
  bool adds_one = false;  // the gain is 1 + the stored weight
};

struct LinearOptions {
  bool bias = false;
  bool transposed = false;
  bool quantizable = true;
  bool is_head = false;  // part of a classifier: never quantized, and may be new
};

struct HeadOptions {
  bool bias = false;
  std::string bias_name;  // the full name, if it is not "<path>.bias"
  std::string tied_to;
  bool classifier = false;  // may be new, and runs in f32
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

struct Rope {
  int64_t head_dim = 0;
  std::vector<float> frequencies;  // [head_dim / 2]
  float magnitude = 1;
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
  Value column(const std::string& name, Axis axis) const;
  // MicroBatch::features, with `frames_per_row` rows for each row of the source.
  Value features(int64_t width, int64_t frames_per_row) const;

  int64_t width(Value x) const;
  // The nearest number that the activations' type holds.
  float rounded(float value) const;

  Value embed(std::string_view name, Value ids, int64_t count, int64_t width,
              const EmbedOptions& options = {}) const;
  Value rms_norm(std::string_view name, Value x, float epsilon,
                 const NormOptions& options = {}) const;
  Value layer_norm(std::string_view name, Value x, float epsilon, bool bias = true) const;
  Value linear(std::string_view name, Value x, int64_t out_features,
               const LinearOptions& options = {}) const;
  // A frozen convolution along each segment of the source: width 3, padding 1, with a bias.
  Value convolution(std::string_view name, Value x, int64_t out_channels, int64_t stride) const;
  std::vector<Value> split(Value x, const std::vector<int64_t>& widths) const;
  std::pair<Value, Value> rope(Value q, Value k, Value positions, const Rope& rope) const;
  Value attention(Value q, Value k, Value v, const Sequences& queries, const Sequences& keys,
                  const AttentionShape& shape, const RelativeBias* bias = nullptr) const;
  // f(x), or f(x) * multiplier.
  Value activation(Activation kind, Value x, Value multiplier = {}) const;
  Value add(Value a, Value b) const;
  Value scale(Value x, float factor) const;
  // `factors` come from row_scale_input.
  Value scale_rows(Value x, Value factors) const;

  // The rows of x that MicroBatch::label_rows names.
  Value labelled_rows(Value x) const;
  // For each of those, the mean of its segment's rows. A segment has at most one label.
  Value labelled_means(Value x) const;
  // The mean over labels is the loss. SquaredError reads the column kTargets.
  HeadOutputs head_loss(const HeadInput& head, LossKind kind) const;
  // The same numbers for each label, as values for a loss to be built from.
  HeadOutputs head_scores(const HeadInput& head, LossKind kind, bool with_details = false) const;
  // From a row for each label to a row for each segment. `weights` are optional.
  Value segment_sum(Value x, Value weights = {}) const;
  // Evaluates terms for each example, which is `sequences` segments. The first is the loss. They
  // are the columns of the result, in the example's first row. `operand` is asked once a name.
  Value example_loss(const std::vector<Term>& terms, int64_t sequences,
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
  void add_head(const HeadInput& head, LossKind kind, bool is_loss,
                const HeadOutputs& outputs) const;

  Builder* builder_;
  std::string path_;
  int block_;
};

// Runs a model's forward pass once, to record it. `dtype` is that of the activations.
std::shared_ptr<const Graph> build_graph(const std::function<void(Scope)>& forward, DType dtype,
                                         const Policy& policy);

const std::vector<Weight>& weights_of(const Graph& graph);

}  // namespace shardtune
