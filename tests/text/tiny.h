#pragma once
// The fixtures that the text tests share.

#include "support/files.h"
#include "text/jinja/printing.h"
#include "text/json.h"
#include "text/tokenizer.h"

namespace shardtune::test {

inline Path text_fixture(std::string_view name) {
  return source_path("tests/fixtures/text") / name;
}

inline text::Value read_json(const Path& file) { return text::parse_json(read_file(file)); }

// One of the tiny tokenizer.json files, with these settings.
inline Tokenizer tiny_tokenizer(std::string_view name, std::string_view config = "{}") {
  return Tokenizer::from_json(read_file(text_fixture("tokenizers") / name), config);
}

}  // namespace shardtune::test
