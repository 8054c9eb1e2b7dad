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

}  // namespace

Optimizer::Optimizer(Backend& backend, Engine& engine, const OptimizerSettings& settings,
                     bool captured)
    : layout_(settings.optim, engine.plan().parameters),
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
  update_ = [&backend, prepare, updates] {
    backend.prepare_update(prepare);
    for (const UpdateArgs& update : updates) backend.update(update);
  };
  if (captured) update_ = backend.capture(update_);
}

}  // namespace shardtune
