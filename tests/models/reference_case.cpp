#include "models/reference_case.h"

#include <algorithm>
#include <cmath>

#include "io/weights/tensor_file.h"
#include "models/adapter/parameters.h"
#include "ops/scope.h"
#include "support/files.h"
#include "support/objectives.h"

namespace shardtune::test {
namespace {

using Ids = std::vector<int64_t>;

void append(TokenStream& stream, const Ids& ids) {
  for (int32_t position = 0; position < std::ssize(ids); ++position) {
    stream.ids.push_back(static_cast<int32_t>(ids[position]));
    stream.positions.push_back(position);
  }
  stream.offsets.push_back(static_cast<int32_t>(stream.ids.size()));
}

// `labels[i]` is what the row of `ids[i]` predicts.
void append_example(MicroBatch& batch, const Ids& ids, const Ids& labels) {
  for (int32_t i = 0; i < std::ssize(labels); ++i) {
    if (labels[i] == kNoLabel) continue;
    batch.label_rows.push_back(batch.tokens.offsets.back() + i);
    batch.labels.push_back(static_cast<int32_t>(labels[i]));
  }
  append(batch.tokens, ids);
}

void append_row(MicroBatch& batch, const JsonObject& row, std::string_view task,
                const ModelFacts& facts) {
  const auto ids = row.get("input_ids", Ids(facts.source_rows));
  if (facts.problem_type == data::kMultiLabel) {
    for (const double flag : row.get<std::vector<double>>("labels"))
      batch.columns[kTargets].push_back(static_cast<float>(flag));
    return append_example(batch, ids, {0});
  }
  auto labels = row.get("labels", Ids(ids.size(), kNoLabel));
  if (facts.decoder_start_id) {
    Ids shifted = {*facts.decoder_start_id};
    shifted.insert(shifted.end(), labels.begin(), labels.end() - 1);
    append(batch.source, ids);
    append_example(batch, shifted, labels);
    return;
  }
  if (task == "causal_lm") labels.erase(labels.begin());
  if (task == "sequence_classification") {
    const bool regression = !row.holds<int64_t>("label");
    if (regression) batch.columns[kTargets].push_back(static_cast<float>(row.get<double>("label")));
    (facts.pooling == Pooling::FirstToken ? labels.front() : labels.back()) =
        regression ? 0 : row.get<int64_t>("label");
  }
  append_example(batch, ids, labels);
}

}  // namespace

Path model_fixture(const std::string& name) { return source_path("tests/fixtures/models") / name; }

std::vector<std::string> case_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(model_fixture("cases"))) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

ReferenceCase::ReferenceCase(const std::string& name, const Path& base)
    : folder(model_fixture("cases") / name),
      record(JsonObject::read(folder / "case.json")),
      rows(record.get<std::vector<JsonObject>>("rows")),
      tensors(read_tensors(folder / "expected.safetensors")),
      adapter(read_adapter(folder)),
      store(base.empty() ? model_fixture(record.get<std::string>("model")) : base),
      model(std::filesystem::exists(folder / "config.json") ? folder : store.folder(), &store),
      task(record.get<std::string>("task")),
      objective(objective_named(task, model.facts(),
                                {.num_labels = record.get<int64_t>("num_labels"),
                                 .problem_type = model.facts().problem_type})) {}

MicroBatch ReferenceCase::batch(size_t first, size_t count) const {
  count = std::min(count, rows.size() - first);
  MicroBatch batch;
  for (const JsonObject& row : std::span(rows).subspan(first, count)) {
    append_row(batch, row, task, model.facts());
  }
  if (task == "speech") {
    const std::vector<float> all = find_tensor(tensors, "features")->floats();
    const size_t clip = all.size() / rows.size();
    const auto clips = std::span(all).subspan(first * clip, count * clip);
    batch.features.assign(clips.begin(), clips.end());
  }
  return batch;
}

std::vector<float> ReferenceCase::expected(const std::string& base, const std::string& name) const {
  const NamedTensor* tensor = find_tensor(tensors, base + "." + name);
  if (tensor == nullptr) fail("the reference has no {}", name);
  return tensor->floats();
}

Distance& Distance::add(const std::vector<float>& ours, const std::vector<float>& theirs) {
  EXPECT_EQ(ours.size(), theirs.size());
  for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    error += std::pow(ours[i] - theirs[i], 2);
    whole += std::pow(theirs[i], 2);
    ++count;
  }
  return *this;
}

double Distance::relative() const { return error == 0 ? 0 : std::sqrt(error / whole); }

double Distance::root_mean_square() const { return std::sqrt(error / count); }

CaseRun::CaseRun(const ReferenceCase& reference, const Conditions& conditions)
    : backend_(conditions.device == DeviceKind::Cpu ? make_cpu_backend()
                                                    : make_cuda_backend(0, conditions.dtype)) {
  const BuiltModel built = build_for(*reference.objective, reference.model,
                                     {.num_labels = reference.record.get<int64_t>("num_labels"),
                                      .dtype = conditions.dtype,
                                      .quantization = conditions.quantization,
                                      .double_quant = reference.record.get<bool>("double_quant"),
                                      .adapter = &reference.adapter.config,
                                      .adapter_was_saved = true},
                                     reference.record.get("router_aux_loss_coef", 0.0));
  check_adapter_fits(reference.adapter, reference.folder, weights_of(*built.graph),
                     &reference.store, AdapterRole::Start);
  Bucket limits = conditions.limits.value_or(sizes_of(reference.batch()));
  if (conditions.has_room_to_spare) {
    limits.tokens += 11;
    limits.labels += 5;
    limits.segments += 2;
    if (limits.source_tokens > 0) limits.source_tokens += 2 * limits.longest_source;
  }
  engine_ = std::make_unique<Engine>(
      *backend_, connect_ranks(world_, *backend_),
      make_plan(built.graph, {.target = backend_->target(),
                              .limits = limits,
                              .programs = programs_for(
                                  *built.graph, {.training = true, .decoding = conditions.decoding},
                                  conditions.cuda_graphs),
                              .recompute = conditions.recompute}),
      EngineOptions{.store = &reference.store});
  load(reference.adapter.tensors);
  spoil_arena();
}

void CaseRun::load(std::span<const NamedTensor> tensors) {
  std::vector<float> flat(engine_->plan().parameters.count);
  fill_parameters(engine_->weights(), engine_->plan().parameters, tensors, flat.data());
  backend_->copy(engine_->parameters(), flat.data(), std::ssize(flat) * size_of(DType::F32));
  backend_->synchronize();
}

std::vector<float> CaseRun::result(const char* program, const MicroBatch& batch, const char* name) {
  const Results results = engine_->run(program, batch).get();
  return {results.get<float>(name).begin(), results.get<float>(name).end()};
}

void CaseRun::spoil_arena() {
  const Workspace arena = engine_->scratch();
  backend_->fill(arena.data, 0xff, arena.bytes);
}

CaseRun::Step CaseRun::step(const std::vector<MicroBatch>& batches) {
  const ParameterLayout& layout = engine_->plan().parameters;
  const int64_t bytes = layout.count * size_of(DType::F32);
  float labels = 0;
  for (const MicroBatch& batch : batches) labels += static_cast<float>(batch.labels.size());
  const StepState state{.inverse_term_count = 1 / labels};
  backend_->copy(engine_->step_state(), &state, sizeof(state));
  backend_->fill(engine_->gradients(), 0, bytes);
  backend_->fill(engine_->loss_sum(), 0, sizeof(float));
  for (const MicroBatch& batch : batches) {
    spoil_arena();
    engine_->accumulate(programs::kTrain, batch, sizes_of(batch), &batch == &batches.back());
  }

  std::vector<float> flat(layout.count);
  float loss_sum = 0;
  backend_->copy(flat.data(), engine_->gradients(), bytes);
  backend_->copy(&loss_sum, engine_->loss_sum(), sizeof(float));
  backend_->synchronize();
  return {loss_sum / labels, tensors_of_parameters(engine_->weights(), layout, flat.data())};
}

}  // namespace shardtune::test
