// A convolution is a linear over each frame and its two neighbours, laid side by side.

#include "core/error.h"
#include "ops/builder.h"
#include "ops/columns.h"
#include "ops/linear.h"
#include "ops/rows.h"

namespace shardtune {
namespace {

constexpr int64_t kTaps = 3;

// For each output frame, the input frame under one tap, or -1 past its segment's ends.
FillIntegers frames_under_tap(int64_t tap, int64_t frames_per_row, int64_t stride) {
  return [=](const MicroBatch& batch, std::span<int32_t> out) {
    if (batch.source.ids.empty()) return;
    const std::vector<int32_t>& offsets = batch.source.offsets;
    for (size_t segment = 0; segment + 1 < offsets.size(); ++segment) {
      const int64_t begin = offsets[segment] * frames_per_row;
      const int64_t end = offsets[segment + 1] * frames_per_row;
      for (int64_t centre = begin; centre < end; centre += stride) {
        const int64_t frame = centre + tap - 1;
        if (frame >= begin && frame < end) out[centre / stride] = static_cast<int32_t>(frame);
      }
    }
  };
}

// From [out, in, tap] to [out, tap, in].
WeightTransform taps_first(int64_t in_channels) {
  return [=](const std::vector<float>& stored) {
    std::vector<float> held(stored.size());
    for (int64_t index = 0; index < std::ssize(stored); ++index) {
      const int64_t within = index % (kTaps * in_channels);
      held[index - within + (within % kTaps) * in_channels + within / kTaps] = stored[index];
    }
    return held;
  };
}

}  // namespace

Value Scope::convolution(std::string_view name, Value x, int64_t out_channels,
                         int64_t stride) const {
  Graph& graph = builder_->graph;
  const std::string path = path_of(name);
  const int64_t in_channels = width(x);
  const int64_t frames_per_row = graph.type(x).rows_per_item;
  ST_ASSERT(graph.type(x).axis == Axis::SourceTokens && frames_per_row % stride == 0);
  if (builder_->treat({path, ModuleKind::Convolution, out_channels, in_channels}).trained_whole) {
    refuse("{} is a convolution, which cannot be trained; leave it out of modules_to_save", path);
  }

  std::vector<Value> taps;
  for (int64_t tap = 0; tap < kTaps; ++tap) {
    const Value frames =
        graph.add_input(Axis::SourceTokens, frames_under_tap(tap, frames_per_row, stride), -1,
                        frames_per_row / stride);
    taps.push_back(builder_->emit(block_, std::make_shared<ops::PickRows>(), {x, frames},
                                  graph.like(frames, in_channels)));
  }
  const Value windows = builder_->emit(block_, std::make_shared<ops::Concat>(), taps,
                                       graph.like(taps[0], kTaps * in_channels));

  ops::Projection part{.layout = builder_->dense(out_channels, kTaps * in_channels, false)};
  part.weight = builder_->declare({.name = path + ".weight",
                                   .source = path + ".weight",
                                   .shape = {out_channels, in_channels, kTaps},
                                   .transform = taps_first(in_channels),
                                   .layout = part.layout},
                                  block_);
  part.bias = builder_->declare(
      vector_weight(path + ".bias", WeightRole::Bias, out_channels, false), block_);
  return builder_->emit(block_, std::make_shared<ops::Linear>(ops::Projections{{part}}),
                        {windows, {}, {}, {}}, graph.like(windows, out_channels));
}

}  // namespace shardtune
