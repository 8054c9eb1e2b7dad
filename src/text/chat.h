#pragma once
// Conversations to token ids through a Jinja chat template, and which of those ids are trained.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "text/omission.h"
#include "text/tokenizer.h"

namespace shardtune {

struct ChatTemplate {
  std::string source;  // Jinja; save it with the adapter as chat_template.jinja
  std::string origin;  // a file's path or a built-in name, for messages
};

// `choice` is the chat_template option: a built-in name, a file, a template's own text, or empty
// for the model's. Returns nothing if it is empty and the model has none. Refuses any other choice.
std::optional<ChatTemplate> find_chat_template(const Path& model_folder, std::string_view choice);

// A template that sets the variables in a JSON object, unless it is given them. Whoever loads it
// from an adapter then renders what training did.
ChatTemplate with_default_variables(ChatTemplate chat_template, std::string_view variables);

std::vector<std::string> builtin_chat_template_names();

// JSON text, with keys in their original order. Tools, calls and reasoning may have any common
// spelling: the template gets the one that it reads.
struct Conversation {
  std::string messages;          // [{"role": "user", "content": "Hi"}, ...], with any further keys
  std::string tools;             // a list; empty or null if there are none
  std::string variables;         // an object of further variables for the template, if any
  std::vector<size_t> withheld;  // the indices of answers that are only context
};

struct ChatText {
  std::string text;                 // what transformers renders, and an end token if that lacks one
  std::vector<ByteRange> trained;   // each assistant turn with its end token, without its header
  std::vector<ByteRange> withheld;  // the same for answers that are only context
  std::vector<Omission> omissions;
  std::optional<int32_t> end_id;  // end_of_turn_id, for these tools and variables
};

struct ChatTokens {
  std::vector<int32_t> ids;       // complete: add no start or end token
  std::vector<uint8_t> trained;   // 1 or 0 for each id
  std::vector<uint8_t> withheld;  // likewise
  std::vector<Omission> omissions;
  std::optional<int32_t> end_id;  // end_of_turn_id, for these tools and variables
};

// Immutable, cheap to copy, and safe to use from many threads at once. A conversation that is
// malformed, or that the template rejects, is refused with the cause; the caller adds the row.
class ChatFormat {
 public:
  // `date` is the day that templates see as today, as YYYY-MM-DD: fix it at a run's first start.
  // Refuses a template with a syntax error or a feature that we lack, naming it and its line.
  ChatFormat(const ChatTemplate& chat_template, Tokenizer tokenizer, std::string_view date);

  ChatText render(const Conversation& conversation) const;
  ChatTokens encode(const Conversation& conversation) const;

  // What the model continues from: every message given, then the header of an assistant turn.
  // What the template leaves out is added to `omissions`, if that is given.
  std::string render_prompt(const Conversation& conversation,
                            std::vector<Omission>* omissions = nullptr) const;
  std::vector<int32_t> encode_prompt(const Conversation& conversation,
                                     std::vector<Omission>* omissions = nullptr) const;

  // The token that closes an assistant turn, where decoding stops. Nothing if turns end in
  // ordinary text, as when the tokenizer lacks the template's markers; or if the template needs
  // variables, and `conversation` has none.
  std::optional<int32_t> end_of_turn_id(const Conversation& conversation = {}) const;

  // Covers the template, the tokenizer, and the date if the template reads it.
  uint64_t fingerprint() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace shardtune
