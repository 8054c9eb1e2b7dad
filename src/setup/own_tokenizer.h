#pragma once
// The tokenizer of a run is the base's, unless its adapter or its options change it.

#include <map>
#include <string>
#include <vector>

#include "core/files.h"
#include "io/peft/adapter.h"
#include "models/settings.h"

namespace shardtune {

// Whether the adapter has more of a tokenizer than the template that a run of ours leaves.
bool changes_tokenizer(const PeftAdapter& adapter);

// `base` itself if nothing changes; else a folder in the cache. `adapter` may be null.
Path tokenizer_folder_for(const Path& base, const PeftAdapter* adapter);

// The same tokenizer, with the options' start, end and unknown tokens.
Path with_roles(Path folder, const ModelSettings& model);

// The markers that a template of the user's choice writes, and the tokenizer in `folder` lacks.
std::vector<std::string> missing_markers(const Path& folder, const std::string& chat_template);

// The same tokenizer, with those of `tokens` that it lacks. Those of the template are special.
Path with_added_tokens(const Path& folder, const std::vector<std::string>& tokens,
                       const std::string& chat_template);

// By name, with the chat templates.
std::map<std::string, std::string> tokenizer_files_in(const Path& folder);

// Makes `source` the one template among `files`, whichever of them a reader prefers: transformers
// takes the Jinja file, but its older releases and llama.cpp take tokenizer_config.json's key.
void set_chat_template(std::map<std::string, std::string>& files, const std::string& source);

}  // namespace shardtune
