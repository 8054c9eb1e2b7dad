#include "setup/setup.h"

#include <algorithm>
#include <ctime>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/hub/dataset.h"
#include "io/checkpoint/find_adapter.h"
#include "io/hub/hub.h"
#include "io/peft/saved_embeddings.h"
#include "io/weights/weight_store.h"
#include "objectives/programs.h"
#include "setup/adapter_options.h"
#include "setup/added_tokens.h"
#include "setup/agreed.h"
#include "setup/own_tokenizer.h"
#include "setup/reference.h"
#include "setup/resolve.h"
#include "setup/reward_model.h"
#include "setup/sameness.h"
#include "setup/sampling_options.h"
#include "setup/text_adapter.h"
#include "text/tokenizer.h"

namespace shardtune {
namespace {

// Rank 0 goes first, so that it alone downloads or tokenizes, and the others find the result.
void root_first(Job* job, const std::function<void()>& work) {
  if (job != nullptr) job->on_root(work);
  if (job == nullptr || !job->world().is_root()) work();
}

std::function<void()> progress_of(Job* job) {
  if (job == nullptr) return {};
  return [job] { job->progress(); };
}

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return fmt::format("{}-{:02}-{:02}", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
}

// Pins the commit, as for the model.
data::ClassNames fetch_dataset(data::Settings& data, Rows rows, Job* job) {
  if (data.dataset_name.empty() || rows == Rows::None || rows == Rows::Input) return {};
  data::ClassNames class_names;
  const auto fetch = [&](const std::string& split) {
    const auto once = [&] { return data::fetch_split(data, split, progress_of(job)); };
    data.dataset_revision = agreed(job, [&] { return once().commit; });
    data::HubSplit fetched = once();
    class_names = fetched.class_names;
    return fetched.source;
  };
  if (rows != Rows::Validation || data.validation_split)
    data.fetched_train = fetch(data.dataset_train_split);
  if (rows != Rows::TrainFile && !data.dataset_test_split.empty())
    data.fetched_test = fetch(data.dataset_test_split);
  return class_names;
}

Path fetch_pinned(ModelSettings& model, const Needs& needs, Job* job) {
  if (model.model_name_or_path.empty()) {
    refuse("model_name_or_path is not set: give a Hugging Face folder or hub name");
  }
  if (const Path place = model.model_name_or_path;
      !std::filesystem::exists(place / "config.json") && find_adapter(place)) {
    refuse("model_name_or_path: {} holds an adapter, not a model; give it as adapter_name_or_path",
           place.string());
  }
  const auto fetch = [&] {
    return fetch_model(model.model_name_or_path, model.model_revision,
                       {.tokenizer = needs.reads_tokenizer(),
                        .weights = needs.weights && !model.random_init,
                        .on_progress = progress_of(job)});
  };
  const std::string commit = agreed(job, [&] { return fetch().commit; });
  if (!commit.empty()) model.model_revision = commit;
  return fetch().path;
}

void warn_of_another_base(const Setup& setup, const LoadedAdapter* adapter) {
  if (!setup.store || adapter == nullptr || !adapter->info) return;
  if (adapter->info->base_fingerprint == 0 ||
      adapter->info->base_fingerprint == setup.store->fingerprint())
    return;
  log::warn("the adapter was trained on {}, whose weights are not those of {}",
            adapter->info->model_name_or_path, setup.folder.string());
}

// With the embedding and head that the adapter has brought, if it has added tokens.
std::shared_ptr<const WeightStore> open_weights(const Path& folder, const PeftAdapter* adapter,
                                                const std::set<int32_t>& tokens, Use use,
                                                const Options& options) {
  auto store = std::make_shared<WeightStore>(folder);
  const bool may_have_spare_rows = !tokens.empty() && Tokenizer::exists_in(folder);
  make_room_for_tokens(tokens, may_have_spare_rows ? Tokenizer::open(folder).size() : INT64_MAX,
                       *store);
  if (adapter == nullptr) return store;
  for (const std::string& module : replace_embeddings(*adapter, *store)) {
    if (use != Use::Training || lora_config_of(options, adapter).saves_whole(module)) continue;
    if (!adapter->config.trainable_token_indices.empty())
      refuse("the adapter has its own {}; `merge` it, and train on the result", module);
    refuse(
        "the adapter has its own {0}, which a new adapter would lose: add {0} to modules_to_save, "
        "or `merge` the adapter and train on the result",
        module);
  }
  return store;
}

// The tokenizer, the weights and the model, with room for the added tokens.
Setup open_model(Options options, const Path& folder,
                 const std::shared_ptr<const LoadedAdapter>& adapter, const Needs& needs,
                 Job* job) {
  Path tokenizer_folder = folder;
  if (needs.reads_tokenizer()) {
    root_first(job, [&] {
      const Path grown =
          with_added_tokens(tokenizer_folder_for(folder, adapter.get()),
                            options.model.tokens_to_train(), options.data.chat_template);
      tokenizer_folder = with_roles(grown, options.model);
    });
  }
  const std::vector<int32_t> added_ids =
      ids_of_added_tokens(needs.reads_tokenizer() ? &tokenizer_folder : nullptr, options);
  std::set<int32_t> tokens = adapter ? adapter->config.trained_tokens() : std::set<int32_t>();
  tokens.insert(added_ids.begin(), added_ids.end());
  const auto store = needs.weights && !options.model.random_init
                         ? open_weights(folder, adapter.get(), tokens, needs.use, options)
                         : nullptr;
  const Model model(folder, store.get(),
                    {adapter ? saved_vocabulary(*adapter) : std::nullopt,
                     tokens.empty() ? 0 : *tokens.rbegin() + 1});
  return {.options = std::move(options),
          .folder = folder,
          .tokenizer_folder = tokenizer_folder,
          .added_ids = added_ids,
          .store = store,
          .model = model,
          .adapter = for_text_alone(adapter, model.facts())};
}

// Markers that no row holds are taken back, which leaves the examples as they are.
void settle_tokens(Setup& setup, const std::vector<std::string>& markers, const Needs& needs,
                   Job* job) {
  const auto is_marker = [&](const std::string& token) {
    return std::ranges::count(markers, token) > 0;
  };
  std::vector<std::string> unused = agreed(job, [&] { return unused_tokens(setup); });
  const bool needs_markers = std::erase_if(unused, is_marker) < markers.size();
  if (!unused.empty()) log::warn("added_tokens: no training row holds {}", join(unused));
  if (needs_markers) log::info("adding the tokens {}, which chat_template writes", join(markers));
  if (needs_markers || markers.empty()) return;

  std::erase_if(setup.options.model.added_tokens, is_marker);
  const Setup plain = open_model(setup.options, setup.folder, setup.adapter, needs, job);
  std::tie(setup.tokenizer_folder, setup.added_ids, setup.store, setup.model) =
      std::tie(plain.tokenizer_folder, plain.added_ids, plain.store, plain.model);
}

// Balancing the classes takes a pass over the rows, which a rank that has the weights is spared.
void settle_settings(Setup& setup, Job* job) {
  const data::Dataset& rows = setup.data.train.empty() ? setup.data.validation : setup.data.train;
  data::Settings& settings = setup.options.data;
  settings.class_weights = agreed(job, [&] {
    setup.objective->settle(rows, settings);
    return settings.class_weights;
  });
  setup.objective->settle(rows, settings);
}

void warn_of_unused_balance(const Setup& setup) {
  const double weight = setup.model.facts().own_balance_weight;
  if (weight == 0 || setup.options.given.contains("router_aux_loss_coef")) return;
  log::warn(
      "config.json has output_router_logits, for a balancing loss that is off here; set "
      "router_aux_loss_coef to {} to use it, or to 0",
      weight);
}

void warn_of_own_classifier(const ObjectiveRow& row, const ModelFacts& model) {
  if (row.head != Head::Sequence || !model.has_own_classifier) return;
  log::warn("transformers has no classifier for {} models, so only shardtune can run this one",
            model.family);
}

// The two ways to get a believable score for another model than was meant.
void say_what_is_served(const Setup& setup) {
  const Options& options = setup.options;
  if (!setup.adapter && options.given.contains("output_dir") &&
      !options.flags.contains("model_name_or_path") && find_adapter(options.run.output_dir)) {
    log::warn("this is the bare base; for the trained model, add --adapter_name_or_path {}",
              options.run.output_dir);
  }
  if (!options.given.contains("quantization") && setup.store &&
      setup.model.facts().stored_quantization.empty()) {
    log::warn(
        "the model is quantized to NF4, the default; quantization: none uses it as it is stored");
  }
}

data::Request request_for(const Setup& setup, Job* job) {
  data::Request request{.settings = setup.options.data,
                        .encoder = setup.objective.get(),
                        .tokenizer_folder = setup.tokenizer_folder,
                        .vocabulary = setup.model.facts().vocabulary,
                        .model_is_multimodal = setup.model.facts().is_multimodal(),
                        .on_progress = progress_of(job)};
  if (job == nullptr) return request;
  request.turns.share = [&world = job->world()](uint64_t alike, const data::Turns::Work& work) {
    const std::vector<uint64_t> all = world.all_gather(alike);
    const auto first = std::ranges::find(all, alike) - all.begin();
    return world.all_gather(first == world.rank() ? work() : "").at(first);
  };
  return request;
}

void load_rows(Setup& setup, Rows rows, Job* job) {
  if (rows == Rows::None) return;
  if (job != nullptr) job->enter("reading the data");
  const data::Request request = request_for(setup, job);
  data::Settings& settings = setup.options.data;
  if (rows == Rows::Input) {
    setup.input =
        data::load_dataset(request, {setup.options.command.input_file}, data::Purpose::Prediction);
  } else if (rows == Rows::TrainFile) {
    setup.data = data::load_training_sources(request);
  } else if (rows == Rows::Validation && !settings.validation_split) {
    setup.data.validation = data::load_dataset(request, settings.validation());
  } else {
    setup.data = data::load_training_data(request);
  }
  for (const auto& [what, dataset] : {std::pair{"training data", &setup.data.train},
                                      {"validation data", &setup.data.validation},
                                      {"data", &setup.input}}) {
    if (job != nullptr) require_same_examples(*job, what, *dataset);
    data::adopt_classes(dataset->findings(), settings);
  }
}

std::shared_ptr<const Objective> objective_for(const ObjectiveRow& row, const Setup& setup) {
  const Options& options = setup.options;
  return row.make({row, setup.model.facts(), options.data, options.goal.values, setup.folder,
                   options.goal.rewards, options.sampling.temperature.value_or(kUsualTemperature),
                   options.run.max_new_tokens, options.command.prompt_length});
}

const ObjectiveRow& row_for(const Setup& setup, const Needs& needs, Job* job) {
  data::Request request = request_for(setup, job);
  if (needs.rows == Rows::None)
    request.settings = {.problem_type = request.settings.problem_type};  // so that no file is read
  const ObjectiveRow& row = choose_row(setup.options.goal, setup.model.facts(), request);
  return needs.use == Use::Prediction || needs.use == Use::Export ? row_to_serve(row) : row;
}

}  // namespace

LoadedAdapter load_adapter(const std::string& name_or_path, Job* job) {
  Path place;
  root_first(job, [&] { place = locate_adapter(name_or_path); });
  const bool is_local = std::filesystem::exists(name_or_path);
  return {read_adapter_at(place),
          is_local ? std::filesystem::canonical(place).string() : name_or_path, place};
}

Setup Setup::with(const Options& changed) const {
  Setup other = *this;
  other.options = changed;
  other.objective = objective_for(objective->row(), other);
  return other;
}

Setup set_up(Options options, const Needs& needs, Job* job) {
  resolve_test_split(options, needs.rows);
  if (needs.run) {
    resolve_evaluation(options);
    carry_over(*needs.run, options);
  }

  Device device;
  Target target;
  if (job != nullptr) {
    device = bind_device(*job, options.compute.device);
    target = target_of(device, options.compute.dtype, options.compute.attention);
    options.compute.dtype = target.dtype;
    job->enter("fetching the model");
  }

  std::shared_ptr<const LoadedAdapter> adapter;
  if (!options.adapter.adapter_name_or_path.empty()) {
    adapter = std::make_shared<const LoadedAdapter>(
        load_adapter(options.adapter.adapter_name_or_path, job));
    adopt_adapter(*adapter, adapter->place, needs.use, options);
  }
  if (needs.ranks > 0) resolve_batches(options, needs.ranks);
  const Path folder = fetch_pinned(options.model, needs, job);
  const data::ClassNames class_names = fetch_dataset(options.data, needs.rows, job);
  const bool serves = needs.use == Use::Evaluation || needs.use == Use::Prediction;
  if (serves && !adapter) adopt_merged_model(folder, options);
  if (options.data.template_date.empty()) options.data.template_date = agreed(job, today);

  std::vector<std::string> markers;
  if (needs.reads_tokenizer()) {
    root_first(job, [&] {
      markers = markers_to_add(folder, tokenizer_folder_for(folder, adapter.get()), needs, options);
    });
  }
  std::ranges::copy(markers, std::back_inserter(options.model.added_tokens));
  Setup setup = open_model(std::move(options), folder, adapter, needs, job);
  adapter = setup.adapter;
  setup.device = device;
  setup.target = target;
  warn_of_another_base(setup, adapter.get());
  if (serves) say_what_is_served(setup);
  if (job != nullptr) require_same_weights(*job, "model", setup);

  const ObjectiveRow& row = row_for(setup, needs, job);
  resolve_objective(row, setup.model.facts(), needs, setup.options);
  if (serves && job != nullptr) fit_split_to_ranks(setup.options, job->world().size());
  resolve_sampling(row, folder, needs, setup.options);
  setup.objective = objective_for(row, setup);
  check_reference_is_used(setup);
  if (setup.objective->has_reference())
    setup.reference = for_text_alone(find_reference(setup, needs, job), setup.model.facts());
  if (job != nullptr && setup.reference) require_same_adapter(*job, "reference", *setup.reference);
  if (setup.reference != adapter) warn_of_another_base(setup, setup.reference.get());
  if (needs.use == Use::Training) warn_of_unused_balance(setup);
  if (!serves) warn_of_own_classifier(row, setup.model.facts());
  if (setup.reference && needs.reads_tokenizer()) check_tokens_of_reference(setup);
  if (row.uses("class_names"))
    data::adopt_class_names(class_names, setup.objective->layout().labels, setup.options.data);
  root_first(job, [&] { setup.reward_model = set_up_reward_model(setup, needs); });
  if (job != nullptr && setup.reward_model)
    require_same_weights(*job, "reward model", *setup.reward_model);
  load_rows(setup, needs.rows, job);
  if (needs.use == Use::Training) settle_tokens(setup, markers, needs, job);
  settle_settings(setup, job);
  if (needs.use == Use::Training || needs.use == Use::Evaluation) check_best_metric(setup, needs);
  return setup.with(setup.options);  // The objective learns the classes.
}

BuiltModel build_model(const Setup& setup, DType dtype, bool training) {
  const Options& options = setup.options;
  LoraConfig config = lora_config_of(options, setup.adapter.get());
  if (training) train_rows_of(setup.added_ids, config);
  // Even a reference that adds nothing has the adapter's shape. It then runs the same kernels, so
  // that a new adapter's first margins are zero and not rounding noise.
  return build_for(*setup.objective, setup.model,
                   {.num_labels = options.data.num_labels.value_or(2),
                    .dtype = dtype,
                    .quantization = options.model.quantization,
                    .double_quant = options.model.double_quant,
                    .adapter = training || setup.adapter ? &config : nullptr,
                    .adapter_was_saved = setup.adapter != nullptr,
                    .reference = setup.reference ? &setup.reference->config : nullptr},
                   training ? options.model.router_aux_loss_coef : 0);
}

std::unique_ptr<Tokenizer> tokenizer_of(const Setup& setup) {
  if (!Tokenizer::exists_in(setup.tokenizer_folder)) return nullptr;
  return std::make_unique<Tokenizer>(Tokenizer::open(setup.tokenizer_folder));
}

bool scores_texts(const Setup& setup) {
  return !setup.objective->score_texts({}).empty() && Tokenizer::exists_in(setup.tokenizer_folder);
}

}  // namespace shardtune
