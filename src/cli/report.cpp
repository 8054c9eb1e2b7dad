#include <fmt/core.h>

#include "cli/commands.h"
#include "core/error.h"
#include "train/report/page.h"

namespace shardtune::cli {

int run_report(const Options& options) {
  const std::vector<std::string> folders = options.command.folders.empty()
                                               ? std::vector{options.run.output_dir}
                                               : options.command.folders;
  std::vector<report::History> runs;
  runs.reserve(folders.size());
  for (const std::string& folder : folders) runs.push_back(report::read_history(folder));

  Path page = options.command.to;
  if (page.empty()) page = folders.size() == 1 ? folders[0] : ".";
  if (std::filesystem::is_directory(page) || !page.has_filename()) page /= report::kPageFile;
  if (page.extension() != ".html" && page.extension() != ".htm") {
    refuse("to: {} is neither a folder nor the name of an .html file", page.string());
  }
  if (page.has_parent_path()) std::filesystem::create_directories(page.parent_path());
  write_file(page, report::page_html(runs));
  fmt::print("{}\n", page.lexically_normal().string());
  return kExitDone;
}

}  // namespace shardtune::cli
