#include "io/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include "core/text.h"

namespace shardtune {
namespace {

// The first that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

Path path_variable(std::initializer_list<const char*> names, const Path& fallback) {
  const std::string value = variable(names, fallback);
  return value.starts_with("~/") ? variable({"HOME"}) + value.substr(1) : value;
}

bool flag(const char* name) {
  const std::string value = lower_case(variable({name}));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

int64_t seconds(const char* name, int64_t fallback) {
  const int64_t value = std::strtoll(variable({name}).c_str(), nullptr, 10);
  return value > 0 ? value : fallback;
}

std::string find_token(const Path& home) {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const Path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  std::error_code ignored;
  if (token.empty() && std::filesystem::is_regular_file(file, ignored)) token = read_file(file);
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path home =
      path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return {.endpoint = endpoint,
          .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .token = flag("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? "" : find_token(home),
          .offline = flag("HF_HUB_OFFLINE") || flag("TRANSFORMERS_OFFLINE"),
          .metadata_timeout_s = seconds("HF_HUB_ETAG_TIMEOUT", 10),
          .stall_timeout_s = seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30)};
}

}  // namespace shardtune
