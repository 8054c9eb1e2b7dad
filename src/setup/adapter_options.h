#pragma once
// What a run writes into an adapter about its options, and what a later command takes back.

#include "setup/setup.h"

namespace shardtune {

// The adapter's rank, alpha and targets replace the options'. The rest of what it records fills
// in the options that were not given.
void adopt_adapter(const PeftAdapter& adapter, const Path& folder, Use use, Options& options);

// The same for a model that `merge` wrote, which is used as it is stored; any other records
// nothing.
void adopt_merged_model(const Path& folder, Options& options);

// `given` is the adapter that the run starts from, or null.
LoraConfig lora_config_of(const Options& options, const PeftAdapter* given);

// For shardtune.json.
AdapterInfo adapter_info_of(const Setup& setup);
// For this key of a merged model's config.json, which goes wherever the model does.
inline constexpr const char* kMergedInfoKey = "shardtune";
AdapterInfo merged_info_of(const Setup& setup);

// Of its tensors; 0 for null.
uint64_t fingerprint_of(const PeftAdapter* adapter);

}  // namespace shardtune
