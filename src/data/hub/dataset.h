#pragma once
// From a hub dataset's name, config and split to rows of cached files.

#include <functional>
#include <string>

#include "data/settings.h"

namespace shardtune::data {

struct HubSplit {
  Source source;
  std::string commit;
};

// `split` is as `datasets` takes it, such as train[:10%]+test. Only the files that it needs are
// fetched. Given a commit whose files are cached, this uses no network.
HubSplit fetch_split(const Settings& settings, const std::string& split,
                     const std::function<void()>& on_progress);

}  // namespace shardtune::data
