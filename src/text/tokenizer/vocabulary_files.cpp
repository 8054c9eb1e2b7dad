// The formats that are text: tokenizer.json, vocab.json with merges.txt, and vocab.txt.

#include <algorithm>

#include "core/error.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/spec.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

std::vector<std::string_view> lines_of(std::string_view text) {
  if (!is_utf8(text)) refuse("byte {} is not valid UTF-8", valid_utf8_bytes(text));
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.push_back(line);
  }
  return lines;
}

void add_merge(ModelSpec& model, std::string_view pair) {
  const size_t space = pair.find(' ');
  if (space == std::string_view::npos || pair.rfind(' ') != space) {
    refuse("the merge '{}' is not two tokens", pair);
  }
  model.merges.emplace_back(pair.substr(0, space), pair.substr(space + 1));
}

void add_tokens(ModelSpec& model, const Value& vocab) {
  for (const auto& [token, id] : vocab.entries())
    model.vocabulary.add(token.string(), id.integer());
}

const Items& pair_of(const Value& pair) {
  if (pair.items().size() != 2) refuse("expected a pair but found {} items", pair.items().size());
  return pair.items();
}

void read_bpe(const Value& json, ModelSpec& model) {
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (json[option].is_true()) refuse("BPE with {} is not supported", option);
  }
  add_tokens(model, json["vocab"]);
  for (const Value& merge : json["merges"].items()) {
    if (merge.is_string()) {
      add_merge(model, merge.string());
    } else {
      model.merges.emplace_back(pair_of(merge)[0].string(), pair_of(merge)[1].string());
    }
  }
}

void read_unigram(const Value& json, ModelSpec& model) {
  model.type = ModelSpec::Type::Unigram;
  for (const Value& entry : json["vocab"].items()) {
    model.vocabulary.add(pair_of(entry)[0].string(), model.vocabulary.size());
    model.scores.push_back(pair_of(entry)[1].number());
  }
  if (!json["unk_id"].is_set()) return;
  const int64_t id = json["unk_id"].integer();
  if (id < 0 || id >= model.vocabulary.size()) refuse("unk_id {} is not in the vocabulary", id);
  model.unknown = model.vocabulary.token(static_cast<int32_t>(id));
}

// Older files leave the type out.
std::string model_type(const Value& json) {
  if (json["type"].is_set()) return json["type"].string();
  if (json["merges"].is_set()) return "BPE";
  if (json["vocab"].is_list()) return "Unigram";
  return json["max_input_chars_per_word"].is_set() ? "WordPiece" : "WordLevel";
}

ModelSpec read_model(const Value& json) {
  if (!json["vocab"].is_set()) refuse("it has no model with a vocab");
  ModelSpec model{.fuse_unknown = json.flag("fuse_unk", false),
                  .byte_fallback = json.flag("byte_fallback", false),
                  .ignore_merges = json.flag("ignore_merges", false)};
  if (json["unk_token"].is_set()) model.unknown = json["unk_token"].string();
  const std::string type = model_type(json);
  if (type == "BPE") {
    read_bpe(json, model);
  } else if (type == "Unigram") {
    read_unigram(json, model);
  } else if (type == "WordLevel") {
    model.type = ModelSpec::Type::WordLevel;
    add_tokens(model, json["vocab"]);
  } else if (type == "WordPiece") {
    model.type = ModelSpec::Type::WordPiece;
    model.continuing_prefix = json["continuing_subword_prefix"].string();
    model.longest_word = json["max_input_chars_per_word"].integer();
    add_tokens(model, json["vocab"]);
  } else {
    refuse("the tokenizer model '{}' is not supported; BPE, Unigram, WordLevel and WordPiece are",
           type);
  }
  return model;
}

void read_post_processor(const Value& step, TokenizerSpec& spec) {
  const std::string& type = step["type"].string();
  Items before;
  if (type == "TemplateProcessing") {
    int texts = 0;
    for (const Value& part : step["single"].items()) {
      if (part["Sequence"].is_set()) {
        ++texts;
        continue;
      }
      const Items& ids = step["special_tokens"][part["SpecialToken"]["id"].string()]["ids"].items();
      Items& side = texts == 0 ? before : spec.suffix;
      side.insert(side.end(), ids.begin(), ids.end());
    }
    if (texts != 1) refuse("the post-processor must hold the text once, not {} times", texts);
  } else if (type == "RobertaProcessing" || type == "BertProcessing") {
    before.push_back(pair_of(step["cls"])[1]);
    spec.suffix.push_back(pair_of(step["sep"])[1]);
  } else if (type != "ByteLevel") {
    refuse("the post-processor '{}' is not supported", type);
  }
  spec.prefix.insert(spec.prefix.begin(), before.begin(), before.end());
}

}  // namespace

AddedToken read_added_token(const Value& token, bool special) {
  special = token.flag("special", special);
  return {.content = (token.is_dict() ? token["content"] : token).string(),
          .special = special,
          .normalized = token.flag("normalized", !special),
          .lstrip = token.flag("lstrip", false),
          .rstrip = token.flag("rstrip", false),
          .single_word = token.flag("single_word", false),
          .id = token["id"].is_set() ? static_cast<int32_t>(token["id"].integer()) : -1};
}

TokenizerSpec read_tokenizer_json(const Value& json) {
  TokenizerSpec spec{.model = read_model(json["model"]),
                     .normalizer = json["normalizer"],
                     .pre_tokenizer = json["pre_tokenizer"],
                     .decoder = json["decoder"],
                     .is_from_json = true};
  if (json["added_tokens"].is_set()) {
    for (const Value& token : json["added_tokens"].items()) {
      spec.added.push_back(read_added_token(token, false));
    }
  }
  for (const Value& step : steps_of(json["post_processor"], "processors")) {
    read_post_processor(step, spec);
  }
  return spec;
}

ModelSpec read_vocab_and_merges(const Value& vocab, std::string_view merges) {
  ModelSpec model;
  add_tokens(model, vocab);
  for (const std::string_view line : lines_of(merges)) {
    if (!line.empty() && !line.starts_with("#version")) add_merge(model, line);
  }
  return model;
}

ModelSpec read_vocab_lines(std::string_view lines) {
  ModelSpec model{.type = ModelSpec::Type::WordLevel};
  for (const std::string_view line : lines_of(lines)) {
    model.vocabulary.add(strip_right(strip_left(line, is_python_space), is_python_space),
                         model.vocabulary.size());
  }
  return model;
}

}  // namespace shardtune::text
