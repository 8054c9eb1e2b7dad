#include "text/tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "core/hash.h"
#include "core/json.h"
#include "core/text.h"
#include "text/budget.h"
#include "text/json.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/spec.h"
#include "text/unicode.h"

namespace shardtune {
namespace {

using text::Piece;

// Positions are 32 bits wide, and a text grows as it is normalized.
constexpr size_t kMaxTextBytes = size_t{1} << 29;

constexpr std::array kVocabularyFiles = {"tokenizer.json", "tokenizer.model", "spiece.model",
                                         "vocab.json", "vocab.txt"};

// Of a model's config.json, only these keys affect its tokenizer.
std::string class_settings(const Path& config_file) {
  const text::Value config = text::read_json_object(config_file);
  Json settings = Json::object();
  for (const char* key : {"model_type", "tokenizer_class"}) {
    if (config[key].is_string()) settings.set(key, config[key].string());
  }
  return settings.dump(Json::Style::Spaced);
}

// Files that tokenizer.json makes redundant are neither read nor fingerprinted.
text::TokenizerFiles read_rules(const Path& folder) {
  const bool has_json = std::filesystem::exists(folder / "tokenizer.json");
  text::TokenizerFiles contents = {{"config.json", class_settings(folder / "config.json")}};
  for (const std::string& name : Tokenizer::file_names()) {
    const bool redundant = name.ends_with(".model") || name == "vocab.json" || name == "merges.txt";
    if (std::filesystem::exists(folder / name) && !name.starts_with("chat_template") &&
        !(has_json && redundant)) {
      contents[name] = read_file(folder / name);
    }
  }
  return contents;
}

// Rules that each multiply a text must not exhaust memory. Real ones copy it a few times.
text::Budget budget_for(size_t bytes) {
  return {256 * (bytes + 64), "the tokenizer's rules make a text hundreds of times as long"};
}

void check_text(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    refuse("a text of {} is too long to tokenize whole; the limit is {}",
           format_bytes(std::ssize(text)), format_bytes(kMaxTextBytes));
  }
  if (const size_t valid = valid_utf8_bytes(text); valid < text.size()) {
    refuse("the text is not valid UTF-8 at byte {}", valid);
  }
}

std::string clean_up_spaces(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    const std::string_view closed = spaced.substr(1, spaced.find_last_not_of(' '));
    for (size_t at = 0; (at = text.find(spaced, at)) != std::string::npos; at += closed.size()) {
      text.replace(at, spaced.size(), closed);
    }
  }
  return text;
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const text::TokenizerFiles& contents);

  void add_tokens(const std::vector<text::AddedToken>& tokens);
  std::vector<int32_t> ids_of(const text::Items& tokens) const;
  // Offsets are appended if the piece has origins.
  void encode(const Piece& whole, Encoding& encoding) const;

  std::vector<text::Stage> normalizers;
  std::vector<text::Stage> pre_tokenizers;
  std::unique_ptr<text::Model> model;
  std::vector<text::Decoder> decoders;
  bool cleans_up_spaces = false;

  text::Vocabulary added;  // each also in the model's vocabulary, or after it
  text::AddedTokenFinder raw_tokens;
  text::AddedTokenFinder normalized_tokens;
  text::Vocabulary normalized_spellings;  // which is how those tokens decode
  std::vector<bool> special;              // for every id
  std::map<std::string, std::string, std::less<>> roles;
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;

  std::vector<Path> files;
  uint64_t fingerprint = 0;
};

Tokenizer::Parts::Parts(const text::TokenizerFiles& contents) {
  text::TokenizerSpec spec = text::read_spec(contents);
  normalizers = text::make_normalizers(spec.normalizer);
  pre_tokenizers = text::make_pre_tokenizers(spec.pre_tokenizer);
  model = text::make_model(spec.model);
  decoders = text::make_decoders(spec.decoder);
  cleans_up_spaces = spec.cleans_up_spaces;
  add_tokens(spec.added);
  roles = std::move(spec.roles);
  prefix = ids_of(spec.prefix);
  suffix = ids_of(spec.suffix);
  for (const auto& [name, bytes] : contents) {
    fingerprint = hash_text(bytes, hash_text(name, fingerprint));
  }
}

void Tokenizer::Parts::add_tokens(const std::vector<text::AddedToken>& tokens) {
  std::map<int32_t, text::AddedToken> by_id;
  int32_t next_id = model->vocabulary().size();
  for (text::AddedToken token : tokens) {
    if (token.content.empty()) continue;
    std::optional<int32_t> id = added.find(token.content);
    if (!id) id = model->vocabulary().find(token.content);
    token.id = id ? *id : next_id++;
    added.add(token.content, token.id);
    by_id[token.id] = token;
  }
  special.resize(next_id);
  for (const auto& entry : by_id) {
    const text::AddedToken& token = entry.second;
    special[token.id] = token.special;
    if (token.normalized) {
      const text::Budget budget = budget_for(token.content.size());
      text::run_stages(normalizers, {token.content}, [&](const Piece& spelling) {
        normalized_tokens.add(spelling.text, token);
        normalized_spellings.add(spelling.text, token.id);
      });
    } else {
      raw_tokens.add(token.content, token);
    }
  }
}

std::vector<int32_t> Tokenizer::Parts::ids_of(const text::Items& tokens) const {
  std::vector<int32_t> ids;
  for (const text::Value& token : tokens) {
    const int64_t id =
        token.is_string() ? added.id_of(token.string(), "put around each text") : token.integer();
    if (id < 0 || id >= std::ssize(special)) {
      refuse("the post-processor adds id {}, which is not in the vocabulary", id);
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

void Tokenizer::Parts::encode(const Piece& whole, Encoding& encoding) const {
  const text::Budget budget = budget_for(whole.size());
  const auto append = [&](int32_t id, const Piece& piece, size_t begin, size_t end) {
    encoding.ids.push_back(id);
    if (piece.origins == nullptr) return;
    const text::Origin origin = piece.origin(begin, end);
    encoding.offsets.push_back({origin.begin, origin.end});
  };
  const text::AddedTokenFinder::TokenSink on_added = [&](int32_t id, const Piece& piece) {
    append(id, piece, 0, piece.size());
  };
  std::vector<text::WordToken> tokens;
  const text::PieceSink on_word = [&](const Piece& word) {
    tokens.clear();
    model->tokenize(word.text, tokens);
    for (const text::WordToken& token : tokens) append(token.id, word, token.begin, token.end);
  };
  const text::PieceSink pre_tokenize = [&](const Piece& piece) {
    text::run_stages(pre_tokenizers, piece, on_word);
  };
  const text::PieceSink on_normalized = [&](const Piece& piece) {
    normalized_tokens.split(piece, pre_tokenize, on_added);
  };
  raw_tokens.split(
      whole, [&](const Piece& piece) { text::run_stages(normalizers, piece, on_normalized); },
      on_added);
}

Tokenizer Tokenizer::open(const Path& folder) {
  if (!exists_in(folder)) {
    refuse("{} has no tokenizer: it needs one of {}. Rows with input_ids need none",
           folder.string(), join({kVocabularyFiles.begin(), kVocabularyFiles.end()}));
  }
  const text::TokenizerFiles contents = read_rules(folder);
  try {
    auto parts = std::make_shared<Parts>(contents);
    for (const std::string& name : file_names()) {
      if (std::filesystem::exists(folder / name)) parts->files.push_back(folder / name);
    }
    return Tokenizer(std::move(parts));
  } catch (const InputError& error) {
    refuse("the tokenizer in {}: {}", folder.string(), error.what());
  }
}

text::TokenizerSpec Tokenizer::spec_in(const Path& folder) {
  return text::read_spec(read_rules(folder));
}

Tokenizer Tokenizer::from_json(std::string_view tokenizer_json, std::string_view config_json) {
  return from_files({{"tokenizer.json", std::string(tokenizer_json)},
                     {"tokenizer_config.json", std::string(config_json)}});
}

Tokenizer Tokenizer::from_files(const std::vector<std::pair<std::string, std::string>>& files) {
  return Tokenizer(std::make_shared<Parts>(text::TokenizerFiles(files.begin(), files.end())));
}

bool Tokenizer::exists_in(const Path& folder) {
  return std::any_of(kVocabularyFiles.begin(), kVocabularyFiles.end(),
                     [&](const char* name) { return std::filesystem::exists(folder / name); });
}

bool Tokenizer::is_vocabulary(std::string_view file_name) {
  return std::ranges::find(kVocabularyFiles, file_name) != kVocabularyFiles.end();
}

const std::vector<std::string>& Tokenizer::file_names() {
  static const std::vector<std::string> kNames = {"tokenizer.json",
                                                  "tokenizer_config.json",
                                                  "special_tokens_map.json",
                                                  "added_tokens.json",
                                                  "tokenizer.model",
                                                  "spiece.model",
                                                  "vocab.json",
                                                  "merges.txt",
                                                  "vocab.txt",
                                                  "chat_template.jinja",
                                                  "chat_template.json"};
  return kNames;
}

const std::vector<Path>& Tokenizer::files() const { return parts_->files; }

std::vector<int32_t> Tokenizer::encode(std::string_view text, Specials specials) const {
  check_text(text);
  Encoding encoding;
  if (specials == Specials::With) encoding.ids = prefix();
  parts_->encode({text}, encoding);
  if (specials == Specials::With) {
    encoding.ids.insert(encoding.ids.end(), suffix().begin(), suffix().end());
  }
  return std::move(encoding.ids);
}

Encoding Tokenizer::encode_with_offsets(std::string_view text) const {
  check_text(text);
  std::vector<text::Origin> origins(text.size());
  for (uint32_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end += text::char_at(text, begin).size;
    std::fill_n(&origins[begin], end - begin, text::Origin{begin, end});
  }
  Encoding encoding;
  parts_->encode({text, origins.data()}, encoding);
  return encoding;
}

const std::vector<int32_t>& Tokenizer::prefix() const { return parts_->prefix; }

const std::vector<int32_t>& Tokenizer::suffix() const { return parts_->suffix; }

std::string Tokenizer::decode(const std::vector<int32_t>& ids, Specials specials) const {
  std::vector<std::string> tokens;
  for (const int32_t id : ids) {
    if (token(id).empty() || (specials == Specials::Without && is_special(id))) continue;
    const std::string_view normalized = parts_->normalized_spellings.token(id);
    tokens.emplace_back(normalized.empty() ? token(id) : normalized);
  }
  const text::Budget budget = budget_for(join(tokens, "").size());
  for (const text::Decoder& decoder : parts_->decoders) decoder(tokens);
  std::string text = join(tokens, "");
  return parts_->cleans_up_spaces ? clean_up_spaces(std::move(text)) : text;
}

std::optional<int32_t> Tokenizer::find(std::string_view token) const {
  const std::optional<int32_t> id = parts_->added.find(token);
  return id ? id : parts_->model->vocabulary().find(token);
}

std::string_view Tokenizer::token(int32_t id) const {
  return is_added(id) ? parts_->added.token(id) : parts_->model->vocabulary().token(id);
}

bool Tokenizer::is_added(int32_t id) const { return !parts_->added.token(id).empty(); }

bool Tokenizer::is_special(int32_t id) const {
  return id >= 0 && id < size() && parts_->special[id];
}

int32_t Tokenizer::size() const { return static_cast<int32_t>(parts_->special.size()); }

std::optional<int32_t> Tokenizer::special_id(std::string_view role) const {
  const auto found = parts_->roles.find(role);
  return found == parts_->roles.end() ? std::nullopt : find(found->second);
}

uint64_t Tokenizer::fingerprint() const { return parts_->fingerprint; }

}  // namespace shardtune
