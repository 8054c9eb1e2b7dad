#include "data/encoding/context.h"

#include <algorithm>
#include <utility>

#include "core/json.h"
#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/encoding/spelling.h"
#include "data/encoding/unused.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

template <typename T, typename Open>
const T& open_once(std::mutex& mutex, std::atomic<bool>& opened, std::optional<T>& slot,
                   const Open& open) {
  if (!opened) {
    const std::scoped_lock lock(mutex);
    try {
      if (!slot) slot.emplace(open());
    } catch (const InputError& error) {
      throw SettingsError(error.what());
    }
    opened = true;
  }
  return *slot;  // NOLINT(bugprone-unchecked-optional-access): `opened` says that it is filled
}

// The text before the passage shows the tokenizer that this is not the document's start.
std::vector<int32_t> encode_passage(const Context& context, const Row& row) {
  const Tokenizer& tokenizer = context.tokenizer();
  std::string_view text = row.cells.front().text;
  if (row.passage.last) text = context.up_to_end(text);
  const size_t context_bytes = std::min(row.passage.context_bytes, text.size());
  std::vector<int32_t> ids = tokenizer.encode(text, Specials::Without);
  if (context_bytes == 0) {
    context.add_start(ids);
  } else if (const auto before = tokenizer.encode(text.substr(0, context_bytes), Specials::Without);
             std::mismatch(before.begin(), before.end(), ids.begin(), ids.end()).first ==
             before.end()) {
    ids.erase(ids.begin(), ids.begin() + std::ssize(before));
  } else {
    ids = tokenizer.encode(text.substr(context_bytes), Specials::Without);
  }
  if (row.passage.last && (ids.empty() || ids.back() != context.end_id())) {
    ids.push_back(context.end_id());
  }
  return ids;
}

int64_t count_visible(std::string_view text) {
  return std::ranges::count_if(text,
                               [](char c) { return !is_space(c) && !continues_character(c); });
}

void check_ids(const std::vector<int32_t>& ids, int64_t vocabulary_size, bool are_labels) {
  for (const int32_t id : ids) {
    if (id >= 0 && (id < vocabulary_size || vocabulary_size == 0)) continue;
    if (are_labels && id == kIgnoredLabel) continue;
    refuse(
        "{} {} is outside the model's vocabulary of {} ids; the tokenizer must be this model's own",
        are_labels ? "label" : "token id", id, vocabulary_size);
  }
}

void complete(Example& example, const Context& context, const Row& row) {
  const int64_t size = context.request().vocabulary;
  for (const auto* ids : {&example.source, &example.ids, &example.overflow})
    check_ids(*ids, size, false);
  if (context.layout().labels_are_tokens) check_ids(example.labels, size, true);
  if (const Cell* id = row.find("id"); id != nullptr && id->kind != Cell::Kind::Null) {
    example.id = to_strict_json(json_of(*id), LongIntegers::Quote);
  }
}

}  // namespace

Context::Context(const Request& request, Purpose purpose)
    : request_(request),
      layout_(request.encoder->layout()),
      purpose_(purpose),
      has_tokenizer_(Tokenizer::exists_in(request.tokenizer_folder)) {
  // A column that an option gives one part does not also play the part that its name suggests.
  std::erase(layout_.targets, column_key(settings().dataset_text_field));
  std::erase(layout_.labels, column_key(settings().dataset_text_field));
  std::erase(layout_.inputs, column_key(settings().target_field));
  std::erase(layout_.inputs, column_key(settings().label_field));
  layout_.inputs = names_or(settings().dataset_text_field, layout_.inputs);
  layout_.targets = names_or(settings().target_field, layout_.targets);
  layout_.labels = names_or(settings().label_field, layout_.labels);
  if (layout_.reads_chats)
    chat_template_ = find_chat_template(request.tokenizer_folder, settings().chat_template);
  if (chat_template_)
    chat_template_ = with_default_variables(*chat_template_, settings().chat_template_kwargs);
}

const Tokenizer& Context::tokenizer() const {
  return open_once(opening_, tokenizer_is_open_, tokenizer_,
                   [&] { return Tokenizer::open(request_.tokenizer_folder); });
}

const ChatFormat& Context::chat() const {
  if (!chat_template_) {
    throw SettingsError(
        fmt::format("chat rows need a chat template and the model has none; set chat_template to "
                    "a file or one of: {}",
                    join(builtin_chat_template_names())));
  }
  const ChatTemplate& chosen = *chat_template_;
  const Tokenizer& opened = tokenizer();
  return open_once(opening_, chat_is_open_, chat_,
                   [&] { return ChatFormat(chosen, opened, settings().template_date); });
}

int32_t Context::end_id() const {
  if (const auto id = tokenizer().eos_id()) return *id;
  throw SettingsError(
      "the tokenizer has no end token, so the model could not learn to stop; set eos_token in "
      "tokenizer_config.json");
}

bool Context::must_cut(size_t length, int64_t limit, std::string_view key, Encoded& result) const {
  if (std::cmp_less_equal(length, limit)) return false;
  if (settings().long_rows == LongRows::Error) {
    throw SettingsError(fmt::format(
        "it has {} tokens but {} is {}; raise that, or set long_rows to truncate or drop", length,
        key, limit));
  }
  if (settings().long_rows == LongRows::Drop) {
    result.note(Fate::Dropped, fmt::format("dropped as longer than {} ({})", key, limit));
  } else {
    result.note(Fate::Cut, fmt::format("cut to {} ({})", key, limit));
  }
  return true;
}

size_t Context::add_start(std::vector<int32_t>& ids) const {
  const std::vector<int32_t>& prefix = tokenizer().prefix();
  if (ids.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), ids.begin()))
    return 0;
  ids.insert(ids.begin(), prefix.begin(), prefix.end());
  return prefix.size();
}

std::vector<int32_t> Context::encode_known(std::string_view text, Encoded& result) const {
  std::vector<int32_t> ids = tokenizer().encode(text, Specials::Without);
  const std::optional<int32_t> unknown = tokenizer().unk_id();
  if (!unknown || std::ranges::count(ids, *unknown) == 0) return ids;

  // One such token may stand for a whole run of characters, or be spelled out and stand for none.
  const Encoding encoding = tokenizer().encode_with_offsets(text);
  int64_t lost = 0;
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    const auto [begin, end] = encoding.offsets[i];
    const std::string_view piece = trim(text.substr(begin, end - begin));
    if (encoding.ids[i] == *unknown && piece != tokenizer().token(*unknown)) {
      lost += count_visible(piece);
    }
  }
  if (2 * lost > count_visible(text)) {
    refuse("most of {} is characters that this model's tokenizer does not know{}", excerpt(text),
           only_looks_plain(text)
               ? "; it only looks plain, as with separate accents, so set clean_text: true"
               : "");
  }
  if (lost > 0) result.note(Fate::Kept, "found with characters that the tokenizer does not know");
  return ids;
}

std::string_view Context::up_to_end(std::string_view text) const {
  const std::optional<int32_t> end = tokenizer().eos_id();
  const std::string_view bare = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return end && bare.ends_with(tokenizer().token(*end)) ? bare : text;
}

bool Context::reads_proteins() const {
  constexpr int32_t kMostTokens = 100;
  return tokenizer().size() <= kMostTokens && tokenizer().find("M") && !tokenizer().find("m");
}

std::vector<int32_t> Context::encode_input(std::string_view text, Encoded& result) const {
  const std::vector<int32_t>& suffix = tokenizer().suffix();
  std::vector<int32_t> ids = encode_known(up_to_end(text), result);
  if (ids.size() >= suffix.size() && std::equal(suffix.rbegin(), suffix.rend(), ids.rbegin())) {
    ids.resize(ids.size() - suffix.size());
  }
  add_start(ids);
  if (must_cut(ids.size() + suffix.size(), settings().max_length, "max_length", result)) {
    ids.resize(std::max<int64_t>(settings().max_length - std::ssize(suffix), 0));
  }
  ids.insert(ids.end(), suffix.begin(), suffix.end());
  if (ids.empty()) refuse("its text has no tokens");
  return ids;
}

Encoded encode_row(const Context& context, const Row& written) {
  std::optional<Row> cleaned;
  const Row& row = context.settings().clean_text
                       ? cleaned.emplace(with_plain_spellings(context, written))
                       : written;
  Encoded result;
  if (row.passage.present) {
    result.example.ids = encode_passage(context, row);
    result.end_id = context.end_id();
  } else {
    context.request().encoder->encode(context, row, result);
    if (context.layout().reads_chats && !context.predicting()) note_withheld_row(row, result);
    note_unused_columns(context, row, result);
    note_unseen_spellings(context, row, result);
  }
  complete(result.example, context, row);
  for (Example& example : result.further) complete(example, context, row);
  return result;
}

}  // namespace shardtune::data
