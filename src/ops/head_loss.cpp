// The head and its loss, a chunk of rows at a time, so that the full logits never exist. In
// training each chunk's logits turn into their gradient and are multiplied back at once: the
// backward node does everything, and the forward one is pruned.

#include <algorithm>
#include <utility>

#include "backend/carver.h"
#include "graph/differentiate.h"
#include "ops/builder.h"
#include "ops/linear.h"

namespace shardtune {
namespace {

// Large enough for efficient products on a GPU.
constexpr int64_t kGpuChunkBytes = 256 * kMiB;
constexpr int64_t kCpuChunkBytes = 64 * kMiB;
constexpr int64_t kChunkRowMultiple = 128;

enum InputSlot : uint8_t { kX, kKeys, kLabels, kTargets };

// Outputs: row losses, classes and optional logits; or in training, an optional dx.
class HeadLoss final : public ops::ProjectionOp {
 public:
  HeadLoss(ops::Projections head, LossKind kind, DType dtype, bool is_backward)
      : ProjectionOp(std::move(head)), kind_(kind), dtype_(dtype), is_backward_(is_backward) {}
  std::string_view name() const override { return "head and loss"; }
  bool is_loss() const override { return true; }
  std::vector<WeightId> weights() const override { return ops::Linear(projections()).weights(); }

  std::vector<WeightId> trains() const override {
    if (!is_backward_) return {};
    std::vector<WeightId> ids = projections().trained_whole();
    for (const WeightId id :
         projections().ids({&ops::Projection::lora_a, &ops::Projection::lora_b}))
      ids.push_back(id);
    return ids;
  }

  int64_t workspace_bytes(const Graph& /*graph*/, const Node& /*node*/,
                          const Sizing& sizing) const override {
    Carver sizes;
    carve(sizes, sizing);
    return sizes.used();
  }

  void run(Context& context) const override {
    Carver carver(context.workspace());
    const Scratch scratch = carve(carver, context.sizing());
    const int64_t rows = context.input(kX).rows;
    for (int64_t first = 0; first < rows; first += scratch.logits.rows) {
      run_chunk(context, scratch, first, std::min(scratch.logits.rows, rows - first));
    }
  }

  void backward(Backward& rule) const override {
    const Value dx = rule.wants(kX) ? rule.new_gradient(kX) : Value{};
    rule.emit(std::make_shared<HeadLoss>(projections(), kind_, dtype_, true),
              {rule.input(kX), rule.input(kKeys), rule.input(kLabels), rule.input(kTargets)}, {dx});
    rule.give(kX, dx);
  }

 private:
  struct Scratch {
    Matrix converted;  // x and then dx, if the head has a type of its own
    Matrix logits;
    Matrix thin;
    Matrix d_thin;
    Workspace linear;
  };

  Scratch carve(Carver& carver, Sizing sizing) const {
    const ops::Projections& head = projections();
    const bool converts = std::exchange(sizing.target.dtype, dtype_) != dtype_;
    const int64_t in = head.parts[0].layout.cols;
    const int64_t thin = head.thin_width();
    const int64_t stride =
        aligned_stride(round_up(head.out_features(), kDenseRowMultiple) + thin, dtype_);
    const int64_t budget = sizing.target.kind == DeviceKind::Cuda ? kGpuChunkBytes : kCpuChunkBytes;
    const int64_t tiles =
        std::max<int64_t>(1, budget / (stride * size_of(dtype_) * kChunkRowMultiple));
    const int64_t rows = std::min(sizing.limits.labels, tiles * kChunkRowMultiple);
    return {carver.take_matrix(dtype_, converts ? rows : 0, in, in + thin),
            carver.take_matrix(dtype_, rows, head.out_features(), stride),
            carver.take_matrix(DType::F32, rows, thin, thin),
            carver.take_matrix(DType::F32, rows, thin, thin),
            carver.take_bytes(std::max(head.workspace_bytes(rows, sizing, false),
                                       head.workspace_bytes(rows, sizing, true)))};
  }

  void run_chunk(Context& context, const Scratch& scratch, int64_t first, int64_t rows) const {
    Backend& backend = context.backend();
    const auto input = [&](int slot) { return context.input(slot).row_range(first, rows); };
    const auto output = [&](int slot) { return context.output(slot).row_range(first, rows); };
    const std::vector<LinearPart> parts = projections().resolve(context, input(kKeys));
    const Matrix converted = scratch.converted.row_range(0, rows);
    const Matrix x = converted ? converted : input(kX);
    const Matrix logits = scratch.logits.row_range(0, rows);
    const Matrix thin = scratch.thin.row_range(0, rows);
    const Matrix d_thin = scratch.d_thin.row_range(0, rows);

    if (converted) backend.add(input(kX), 1, {}, converted);
    if (thin) backend.lora_down(x, parts, thin);
    backend.linear(
        {.parts = parts, .in = x, .thin = thin, .out = logits, .workspace = scratch.linear});
    LossArgs loss{kind_, logits, input(kLabels).as<int32_t>(), input(kTargets).as<float>()};
    if (!is_backward_) {
      if (output(2)) backend.add(logits, 1, {}, output(2));
      loss.row_losses = output(0).as<float>();
      loss.predictions = output(1).as<int32_t>();
      return backend.loss(loss);
    }

    loss.differentiates = true;
    loss.state = context.step_state();
    loss.loss_sum = context.loss_sum();
    backend.loss(loss);
    if (thin) {
      backend.lora_up_backward(logits, parts, thin, d_thin);
      backend.lora_down_backward(x, parts, d_thin);
    }
    projections().backward_whole(context, x, logits);
    if (!output(0)) return;
    const Matrix dx = converted ? converted : output(0);
    backend.linear_backward(
        {.parts = parts, .in = logits, .thin = d_thin, .out = dx, .workspace = scratch.linear});
    if (converted) backend.add(converted, 1, {}, output(0));
  }

  LossKind kind_;
  DType dtype_;
  bool is_backward_;
};

}  // namespace

void Scope::head(std::string_view name, Value x, int64_t classes,
                 const HeadOptions& options) const {
  Graph& graph = builder_->graph;
  ST_ASSERT(graph.type(x).axis == Axis::Labels);
  const std::string path = path_of(name);
  std::string bias_name = options.bias_name;
  if (options.bias && bias_name.empty()) bias_name = path + ".bias";
  const ops::Projections head{{builder_->projection(
      {.path = path, .out_features = classes, .in_features = width(x), .is_head = true},
      options.tied_to.empty() ? path : options.tied_to, bias_name, options.classifier, block_)}};
  graph.need_spare_cols(x, head.thin_width());
  // A classifier's few logits cost nothing in f32, and a regression needs the digits.
  const DType dtype = options.classifier ? DType::F32 : graph.dtype;

  const Value keys =
      head.parts[0].lora_dropout > 0 ? builder_->dropout_keys(graph.like(x)) : Value{};
  const Value labels = integer_input(
      Axis::Labels,
      [](const MicroBatch& batch, std::span<int32_t> out) {
        std::ranges::copy(batch.labels, out.begin());
      },
      kNoLabel);
  Value targets;
  if (options.loss == LossKind::SquaredError) {
    targets = row_scale_input(Axis::Labels, [](const MicroBatch& batch, std::span<float> out) {
      std::ranges::copy(batch.targets, out.begin());
    });
  }

  const auto result = [&](DType dtype, int64_t cols) {
    return graph.add_value(
        {.axis = Axis::Labels, .cols = cols, .dtype = dtype, .contiguous = true});
  };
  graph.results = {result(DType::F32, 1), result(DType::I32, 1),
                   options.classifier ? result(DType::F32, classes) : Value{}};
  graph.nodes.push_back({std::make_shared<HeadLoss>(head, options.loss, dtype, false),
                         {x, keys, labels, targets},
                         {graph.results.losses, graph.results.classes, graph.results.logits},
                         block_});
}

}  // namespace shardtune
