#include "train/optimizer.h"

#include <vector>

namespace shardtune {
namespace {

UpdateArgs update_args(const MomentLayout::Run& run, const OptimizerSettings& settings,
                       Engine& engine, std::byte* state) {
  UpdateArgs args{.rule = run.rule,
                  .count = run.group.count,
                  .params = engine.parameters() + run.group.offset,
                  .grads = engine.gradients() + run.group.offset,
                  .beta1 = settings.adam_beta1,
                  .beta2 = settings.adam_beta2,
                  .epsilon = static_cast<float>(settings.adam_epsilon),
                  .weight_decay = run.group.decays ? static_cast<float>(settings.weight_decay) : 0,
                  // These names are those of bitsandbytes' optimizers, so they keep its order.
                  .decay_after_update = is_8bit(settings.optim) || is_paged(settings.optim),
                  .state = engine.step_state()};
  if (run.rule != UpdateRule::Sgd) {
    args.first_moments = state + run.first;
    args.second_moments = state + run.second;
  }
  if (run.rule == UpdateRule::AdamW8Bit) {
    args.first_scales = reinterpret_cast<float*>(state + run.first_scales);
    args.second_scales = reinterpret_cast<float*>(state + run.second_scales);
  }
  return args;
}

MomentPart own_part(Engine& engine) {
  if (!engine.plan().optimizer_is_split) return {};
  return {engine.shard_group().rank(), engine.shard_group().size()};
}

void gather_updates(Backend& backend, Engine& engine, const MomentLayout& layout) {
  for (const MomentLayout::Run& run : layout.runs()) {
    if (!run.is_split) continue;
    const int64_t count = run.group.count;
    engine.gather_parameters(run.group.offset - engine.shard_group().rank() * count, count);
  }
  backend.fill(engine.gradients(), 0, engine.plan().parameters.count * size_of(DType::F32));
}

}  // namespace

Optimizer::Optimizer(Backend& backend, Engine& engine, const OptimizerSettings& settings,
                     bool captured)
    : layout_(settings.optim, engine.plan().parameters, own_part(engine)),
      state_(backend.allocate(layout_.bytes(),
                              engine.plan().optimizer_on_host ? Space::Host : Space::Device)) {
  if (layout_.bytes() > 0) backend.fill(state_.get(), 0, layout_.bytes());
  const PrepareUpdateArgs prepare{.grads = engine.gradients(),
                                  .count = engine.plan().parameters.count,
                                  .loss_sum = engine.loss_sum(),
                                  .max_grad_norm = static_cast<float>(settings.max_grad_norm),
                                  .dynamic_loss_scale = backend.target().dtype == DType::F16,
                                  .state = engine.step_state(),
                                  .workspace = engine.scratch()};
  std::vector<UpdateArgs> updates;
  for (const MomentLayout::Run& run : layout_.runs())
    updates.push_back(update_args(run, settings, engine, state_.get()));
  update_ = [this, &backend, &engine, prepare, updates] {
    backend.prepare_update(prepare);
    for (const UpdateArgs& update : updates) backend.update(update);
    if (engine.plan().optimizer_is_split) gather_updates(backend, engine, layout_);
  };
  if (captured) update_ = backend.capture(update_);
}

}  // namespace shardtune
