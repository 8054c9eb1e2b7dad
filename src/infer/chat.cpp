#include "infer/chat.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "infer/sampling.h"
#include "infer/text_stream.h"

namespace shardtune {
namespace {

Tokenizer tokenizer_for_chat(const Setup& setup) {
  const ObjectiveRow& row = setup.objective->row();
  if (!setup.objective->generates() || row.source != Source::None)
    refuse("chat needs a causal language model, and this is for {}; use `predict`", row.title());
  return Tokenizer::open(setup.tokenizer_folder);
}

ChatTemplate template_for_chat(const Setup& setup) {
  const data::Settings& data = setup.options.data;
  const std::optional<ChatTemplate> found =
      find_chat_template(setup.tokenizer_folder, data.chat_template);
  if (!found) {
    refuse(
        "the model has no chat template; continue plain prompts with `predict`, or set "
        "chat_template to a file or one of: {}",
        join(builtin_chat_template_names()));
  }
  if (data.prompt_format != data::PromptFormat::Auto &&
      data.prompt_format != data::PromptFormat::Chat) {
    log::warn("prompt_format is {}, but chat uses the chat template; `predict` keeps that format",
              word_for(data::kPromptFormats, data.prompt_format));
  }
  return with_default_variables(*found, data.chat_template_kwargs);
}

Json turn_of(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

// Until it ends, unless the options set a limit.
int64_t longest_reply(const Options& options) {
  return options.run.max_new_tokens.value_or(options.data.max_length);
}

}  // namespace

Workload with_chat(Workload workload, const Setup& setup) {
  const int64_t context = setup.options.data.max_length;
  workload = with_sampling(std::move(workload), setup,
                           {.sequences = 1, .prompt_length = context, .new_tokens = context});
  workload.decoding.value().length = context;
  return workload;
}

Chat::Chat(const Setup& setup)
    : setup_(setup),
      tokenizer_(tokenizer_for_chat(setup)),
      format_(template_for_chat(setup), tokenizer_, setup.options.data.template_date) {
  restart();
}

void Chat::restart() {
  const std::string& system = setup_.options.command.system;
  messages_.clear();
  if (!system.empty()) messages_.push_back(turn_of("system", system));
}

Prompt Chat::prompt_for(const std::vector<Json>& messages) const {
  std::vector<Omission> omissions;
  Prompt prompt{format_.encode_prompt({Json(messages).dump()}, &omissions)};
  // Later, a template may well drop the reasoning of earlier answers.
  if (!omissions.empty() && replies_ == 0)
    log::warn("the conversation has {}. {}", omissions[0].kind->what, omissions[0].kind->advice);
  if (prompt.ids.empty()) refuse("the chat template gives no tokens for this conversation");
  if (std::ranges::max(prompt.ids) >= setup_.model.facts().vocabulary)
    refuse("the model has no row for the token {}", tokenizer_.token(std::ranges::max(prompt.ids)));

  const Options& options = setup_.options;
  const int64_t left = options.data.max_length - std::ssize(prompt.ids);
  if (left < 1) {
    const bool can_grow = options.data.max_length != setup_.model.facts().max_positions;
    refuse("the context is full: this makes {} tokens, of {}; /new starts a new conversation{}",
           prompt.ids.size(), options.data.max_length,
           can_grow ? ", and --max_length allows a longer one" : "");
  }
  prompt.max_new_tokens = std::min(longest_reply(options), left);
  prompt.keys = {sample_key(options.batch.seed, 0, replies_, 0)};
  return prompt;
}

void Chat::reply(Runner& runner, const std::string& message,
                 const std::function<void(std::string_view)>& show,
                 const std::function<bool()>& interrupted) {
  std::vector<Json> messages = messages_;
  messages.push_back(turn_of("user", message));
  Completion answer;
  SampleRequest request{.end_ids = end_ids_of(setup_, {}, &tokenizer_),
                        .stop = stop_strings_of(setup_, &tokenizer_, Specials::With),
                        .interrupted = interrupted,
                        .on_pass = [&](const MicroBatch&) { runner.job().progress(); }};
  if (const auto id = format_.end_of_turn_id()) request.end_ids.push_back(*id);
  if (runner.world().is_root()) request.prompts = {prompt_for(messages)};
  const auto text = [&](Specials specials) {
    return tokenizer_.decode(answer.without_end_token(), specials);
  };
  TextStream stream(request.stop);
  request.on_token = [&](const Completion& so_far) {
    answer = so_far;
    show(stream.advance(text(Specials::With)));
  };
  const bool is_whole = sample_completions(runner.engine(), runner.world(), request).has_value();
  if (!runner.world().is_root()) return;
  if (is_whole) show(stream.finish(text(Specials::With)));

  // Markers are the template's to write, and some refuse a message that holds one.
  messages.push_back(turn_of("assistant", request.stop.cut(text(Specials::Without))));
  messages_ = std::move(messages);
  ++replies_;
  shortfall_.clear();
  if (!is_whole || answer.ended()) return;
  shortfall_ =
      std::ssize(answer.ids) == longest_reply(setup_.options)
          ? fmt::format("it reached max_new_tokens ({})", answer.ids.size())
          : fmt::format("the context of {} tokens is full", setup_.options.data.max_length);
}

}  // namespace shardtune
