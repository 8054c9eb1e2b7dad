#pragma once
// Turns a model's name into a local folder, downloading into the Hugging Face cache if need be.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/files.h"

namespace shardtune {

// What is wanted beside config.json and the other small settings files.
struct HubRequest {
  bool tokenizer = false;  // with chat templates and audio settings
  bool weights = false;
  // Called as bytes arrive and while another process holds a file's lock.
  std::function<void()> on_progress;
};

struct ModelFolder {
  Path path;
  std::string commit;  // empty for a local folder
};

// A folder that exists is returned as it is. `revision` is a branch, a tag or a commit; empty
// means "main". Given a commit whose files are cached, this uses no network, so one rank can fetch
// and pass the commit to the rest. Processes that share a cache download each file once.
// Refuses an unknown or gated model, and one that is not cached when the hub is out of reach.
ModelFolder fetch_model(std::string_view name_or_path, std::string_view revision,
                        const HubRequest& request);

// The same for a PEFT adapter, with any tokenizer and templates of its own.
ModelFolder fetch_adapter(std::string_view name_or_path);

}  // namespace shardtune
