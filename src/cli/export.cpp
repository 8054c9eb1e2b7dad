#include <fmt/core.h>

#include "cli/commands.h"
#include "core/error.h"
#include "export/gguf/gguf.h"
#include "io/checkpoint/find_adapter.h"

namespace shardtune::cli {
namespace {

// An earlier adapter may be replaced, but nothing else.
void check_destination(const Path& to, const PeftAdapter& adapter) {
  using std::filesystem::exists;
  if (exists(to / "adapter_config.json")) return;
  // transformers would apply the adapter whenever that model is loaded.
  if (exists(to / "config.json")) refuse("to: {} holds a model; give a new folder", to.string());
  for (const auto& [name, text] : adapter.files) {
    if (exists(to / name)) refuse("to: {} has its own {}; give a new folder", to.string(), name);
  }
}

void export_for_peft(const Options& options) {
  const std::string& source = options.command.checkpoint;
  const PeftAdapter adapter = read_adapter_at(
      std::filesystem::is_directory(source) ? locate_adapter(source) : Path(source));
  check_destination(options.command.to, adapter);
  write_adapter(options.command.to, adapter);
}

// The base's config.json says how llama.cpp orders each matrix.
void export_for_llama_cpp(Options options) {
  gguf::check_destination(options.command.to);
  options.adapter.adapter_name_or_path = options.command.checkpoint;
  gguf::write_adapter(set_up(options, {.use = Use::Export, .tokenizer = true}));
}

}  // namespace

int run_export(const Options& options) {
  if (options.command.format == ExportFormat::Gguf) {
    export_for_llama_cpp(options);
  } else {
    export_for_peft(options);
  }
  fmt::print("{}\n", options.command.to);
  return kExitDone;
}

}  // namespace shardtune::cli
