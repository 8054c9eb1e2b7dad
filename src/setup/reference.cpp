#include "setup/reference.h"

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "io/checkpoint/checkpoint.h"
#include "setup/text_adapter.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

LoadedAdapter carried_reference(const Carried& run) {
  return {{.config = parse_lora_config(run.reference_config, run.reference_name),
           .tensors = run.reference_tensors},
          run.reference_name};
}

// A copy that travels with the adapter comes before the place that its run read.
LoadedAdapter reference_of(const Setup& setup, const AdapterInfo& info, Job* job) {
  const LoadedAdapter& adapter = *setup.adapter;
  const auto is_it = [&](const PeftAdapter& found) {
    return reference_fingerprint(&found) == info.ref_fingerprint;
  };
  if (!fs::is_directory(adapter.place)) {
    if (std::optional<PeftAdapter> stored = read_checkpoint(adapter.place).reference)
      return {*std::move(stored), info.ref_adapter};
  } else if (const Path beside = adapter.place / ".." / kReferenceFolder;
             fs::exists(beside / kAdapterConfigFile)) {
    if (LoadedAdapter copy{read_adapter(beside), info.ref_adapter}; is_it(copy)) return copy;
  }
  try {
    const auto recorded =
        for_text_alone(std::make_shared<const LoadedAdapter>(load_adapter(info.ref_adapter, job)),
                       setup.model.facts());
    if (is_it(*recorded)) return *recorded;
    refuse("{} is no longer the reference that the adapter was trained against", info.ref_adapter);
  } catch (const InputError& error) {
    refuse("{}; set ref_adapter to where that is now, or use one of the run's checkpoints",
           error.what());
  }
}

}  // namespace

std::shared_ptr<const LoadedAdapter> find_reference(const Setup& setup, const Needs& needs,
                                                    Job* job) {
  const auto shared = [](LoadedAdapter adapter) {
    return std::make_shared<const LoadedAdapter>(std::move(adapter));
  };
  if (needs.run && !needs.run->reference_tensors.empty())
    return shared(carried_reference(*needs.run));
  const std::string& given = setup.options.goal.ref_adapter;
  if (given == kNoReference) return nullptr;
  if (given.empty() && (needs.use == Use::Training || !setup.adapter)) return setup.adapter;
  try {
    if (!given.empty()) return shared(load_adapter(given, job));
    const AdapterInfo info = setup.adapter->info.value_or(AdapterInfo{});
    if (info.ref_adapter.empty() || info.ref_adapter == kNoReference) return nullptr;
    return shared(reference_of(setup, info, job));
  } catch (const InputError& error) {
    refuse("ref_adapter: {}", error.what());
  }
}

void check_reference_is_used(const Setup& setup) {
  const Options& options = setup.options;
  const bool is_named =
      !options.goal.ref_adapter.empty() && options.goal.ref_adapter != kNoReference;
  if (!is_named || !setup.objective->row().uses("ref_adapter") || setup.objective->has_reference())
    return;
  constexpr std::string_view kCause = "there is no reference model while beta is 0";
  if (options.flags.contains("ref_adapter")) refuse("--ref_adapter is not used, since {}", kCause);
  log::warn("ref_adapter has no effect, since {}", kCause);
}

uint64_t reference_fingerprint(const PeftAdapter* reference) {
  uint64_t sum = 0;
  if (reference == nullptr) return sum;
  for (const NamedTensor& tensor : reference->tensors)
    sum += hash_bytes(tensor.bytes.data(), tensor.bytes.size(), hash_text(tensor.name));
  return sum;
}

}  // namespace shardtune
