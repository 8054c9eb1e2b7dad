#pragma once
// From a hub dataset's name, config and split to rows of cached files.

#include <functional>
#include <string>

#include "data/hub/layout.h"
#include "data/settings.h"

namespace shardtune::data {

struct HubSplit {
  Source source;
  std::string commit;
  ClassNames class_names;
};

// `split` is as `datasets` takes it, such as train[:10%]+test. Only the files that it needs are
// fetched. Given a commit whose files are cached, this uses no network.
HubSplit fetch_split(const Settings& settings, const std::string& split,
                     const std::function<void()>& on_progress);

// Names a classifier's classes as the dataset does, unless they have names or another number.
// `label_columns` are the usual ones.
void adopt_class_names(const ClassNames& of_dataset, const std::vector<std::string>& label_columns,
                       Settings& settings);

}  // namespace shardtune::data
