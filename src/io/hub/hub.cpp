#include "io/hub/hub.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/output_file.h"
#include "core/regex.h"
#include "io/hub/download.h"
#include "io/hub/http.h"
#include "io/hub/settings.h"
#include "io/weights/weight_files.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;

// Three tries and their pauses end within 30 s, whatever the environment's timeouts say.
constexpr int kAttempts = 3;
constexpr int64_t kFirstContactTimeoutS = 8;

bool is_commit(std::string_view text) { return Regex("[0-9a-f]{40}").matches_whole(text); }

// Notes in the cache are only shortcuts, so one that is read-only still serves.
void try_to_write(const Path& path, std::string_view contents) {
  try {
    make_folder(path.parent_path());
    write_file(path, contents);
  } catch (const std::runtime_error& error) {
    log::debug("{}", error.what());
  }
}

// One commit of one repository, as the cache holds it:
//   models--org--name/{refs/<branch>, blobs/<etag>, snapshots/<commit>/<file>, .no_exist/<commit>/}
class Snapshot {
 public:
  // `anchor` is a file that every repository of this kind has.
  Snapshot(std::string_view repo, std::string_view revision, std::string anchor,
           const std::function<void()>& on_progress)
      : settings_(HubSettings::from_environment()),
        client_(settings_.endpoint, settings_.token, on_progress),
        on_progress_(on_progress),
        repo_(repo),
        revision_(revision.empty() ? "main" : revision),
        anchor_(std::move(anchor)) {
    check_names();
    std::string name = "models--" + repo_;
    if (const size_t slash = name.find('/'); slash != std::string::npos)
      name.replace(slash, 1, "--");
    root_ = settings_.cache / name;
    if (settings_.offline) offline_because_ = "HF_HUB_OFFLINE is set";
    resolve_revision();
    if (!have(anchor_)) refuse_absence(anchor_);
  }

  Path folder() const { return root_ / "snapshots" / commit_; }

  bool is_known_absent(const std::string& file) const { return fs::exists(absence_path(file)); }

  // Fetches the file if the repository has it. Offline, what is not cached counts as absent.
  bool have(const std::string& file) {
    if (fs::exists(folder() / file)) return true;
    if (is_known_absent(file)) return false;
    const std::optional<HttpResponse> head = ask(commit_, file);
    if (!head) return false;
    if (head->status == 404) {
      if (file == anchor_) refuse_answer(*head, file);
      try_to_write(absence_path(file), "");
      return false;
    }
    fetch(file, *head);
    return true;
  }

  // Refuses if we are offline, since the repository may well have `what`.
  void check_online(std::string_view what) const {
    if (offline_because_.empty()) return;
    refuse(
        "{}: there is no such folder, its {} is not in the cache {}, and {}. Run `shardtune "
        "prepare` with the same options on a machine with network access, such as a login node",
        repo_, what, settings_.cache.string(), offline_because_);
  }

  [[noreturn]] void refuse_absence(std::string_view what) const {
    check_online(what);
    refuse("{}: the repository has no {}", repo_, what);
  }

  // The branch moves last, so that an interrupted update leaves its older commit in use.
  ModelFolder finish() const {
    if (!is_commit(revision_) && cached_commit() != commit_) try_to_write(ref_path(), commit_);
    return {folder(), commit_};
  }

 private:
  void check_names() const {
    if (!Regex(R"(\w[\w.-]*(/\w[\w.-]*)?)").matches_whole(repo_)) {
      refuse("{}: there is no such folder, and it is no hub name such as \"org/model\"", repo_);
    }
    if (!Regex(R"([\w+-][\w.+-]*(/[\w+-][\w.+-]*)*)").matches_whole(revision_)) {
      refuse("model_revision: \"{}\" is no branch, tag or commit", revision_);
    }
  }

  Path absence_path(const std::string& file) const { return root_ / ".no_exist" / commit_ / file; }
  Path ref_path() const { return root_ / "refs" / revision_; }

  std::string cached_commit() const {
    std::string commit;
    std::ifstream(ref_path()) >> commit;
    return is_commit(commit) ? commit : "";
  }

  void resolve_revision() {
    commit_ = is_commit(revision_) ? revision_ : cached_commit();
    is_cached_ = !commit_.empty() && fs::exists(folder() / anchor_);
    if (is_commit(revision_)) return;
    const std::optional<HttpResponse> head = ask(revision_, anchor_);
    if (!head) {
      if (!is_cached_) refuse_absence(anchor_);
      return;
    }
    if (head->status == 404) refuse_answer(*head, anchor_);
    commit_ = head->header("x-repo-commit");
    if (!is_commit(commit_)) {
      refuse("{}: {} did not answer as the hub does; check HF_ENDPOINT and any proxy", repo_,
             settings_.endpoint);
    }
  }

  std::string url_of(const std::string& revision, const std::string& file) const {
    std::string url =
        fmt::format("{}/{}/resolve/{}", settings_.endpoint, repo_, url_escape(revision));
    for (const Path& part : Path(file)) url += "/" + url_escape(part.string());
    return url;
  }

  // The file's headers, or a 404. Empty if we are offline, or turn out to be at first contact.
  std::optional<HttpResponse> ask(const std::string& revision, const std::string& file) {
    if (!offline_because_.empty()) return std::nullopt;
    const bool can_do_without = is_cached_ && !reached_;
    HttpResponse head;
    for (int attempt = 0; head.may_pass() && attempt < (can_do_without ? 1 : kAttempts);
         ++attempt) {
      if (attempt > 0) back_off(attempt - 1);
      const int64_t timeout_s = settings_.metadata_timeout_s;
      head = client_.send(
          {.url = url_of(revision, file),
           .timeout_s = reached_ ? timeout_s : std::min(timeout_s, kFirstContactTimeoutS),
           .final_header = "x-linked-etag",
           .waits_out_rate_limit = !can_do_without});
    }
    if (!head.may_pass() && (head.status < 400 || head.status == 404)) {
      reached_ = true;
      return head;
    }
    if (!head.may_pass() && !can_do_without) refuse_answer(head, file);
    offline_because_ = head.may_pass() ? fmt::format("{} cannot be reached ({})",
                                                     settings_.endpoint, head.outcome())
                                       : denial(head);
    // In mid-fetch, to go on would be to mistake a failure for a file that does not exist.
    if (reached_) check_online(file);
    if (is_cached_) log::warn("{}: {}; using the cached copy", repo_, offline_because_);
    return std::nullopt;
  }

  std::string denial(const HttpResponse& head) const {
    if (head.is_rate_limited()) return head.outcome();
    const std::string_view token = settings_.token.empty() ? "none is set" : "yours was refused";
    if (head.header("x-error-code") == "GatedRepo") {
      return fmt::format(
          "the model is gated. Accept its terms at {}/{}, then set HF_TOKEN to a "
          "token of that account ({})",
          settings_.endpoint, repo_, token);
    }
    return fmt::format(
        "the hub has no such repository for us ({}). Check the name; a private or "
        "gated one needs HF_TOKEN ({})",
        head.outcome(), token);
  }

  [[noreturn]] void refuse_answer(const HttpResponse& head, const std::string& file) const {
    if (head.is_rate_limited()) fail("{}: {}", repo_, head.outcome());
    const std::string code = head.header("x-error-code");
    if (code == "RevisionNotFound") {
      refuse("{}: it has no branch, tag or commit \"{}\"; check model_revision", repo_, revision_);
    }
    if (code == "EntryNotFound") refuse("{}: the repository has no {}", repo_, file);
    refuse("{}: {}{}", repo_, code == "GatedRepo" ? "" : "there is no such folder, and ",
           denial(head));
  }

  void fetch(const std::string& file, const HttpResponse& head) {
    const bool linked = head.headers.contains("x-linked-etag");
    const std::optional<std::string> etag =
        Regex(R"re((?:W/)?"?([\w-]{1,128})"?$)re")
            .match_start(head.header(linked ? "x-linked-etag" : "etag"), 1);
    if (!etag) refuse("{}: the hub sent no usable ETag for {}; check any proxy", repo_, file);
    std::string bytes = head.header("x-linked-size");
    if (bytes.empty() && head.status == 200) bytes = head.header("content-length");
    const Path blob = root_ / "blobs" / *etag;
    download(client_, {.label = fmt::format("{}/{}", repo_, file),
                       .url = url_of(commit_, file),
                       .file = blob,
                       .lock = settings_.cache / ".locks" / root_.filename() / (*etag + ".lock"),
                       .etag = *etag,
                       .bytes = bytes.empty() ? -1 : std::strtoll(bytes.c_str(), nullptr, 10),
                       .stall_timeout_s = settings_.stall_timeout_s,
                       .on_progress = on_progress_});
    link(blob, folder() / file);
  }

  // By rename, since another process may be doing the same, or a dangling link be in the way.
  static void link(const Path& blob, const Path& name) {
    make_folder(name.parent_path());
    const Path temporary = fmt::format("{}.{}{}", name.string(), writer_name(), kTemporarySuffix);
    fs::remove(temporary);
    std::error_code error;
    fs::create_symlink(blob.lexically_relative(name.parent_path()), temporary, error);
    if (error) fs::copy_file(blob, temporary);
    fs::rename(temporary, name);
  }

  HubSettings settings_;
  HttpClient client_;
  std::function<void()> on_progress_;
  std::string repo_;
  std::string revision_;
  std::string anchor_;
  Path root_;
  std::string commit_;
  std::string offline_because_;
  bool is_cached_ = false;
  bool reached_ = false;
};

// Returns whether there is a vocabulary. That comes last, so that a cache which has it has the
// rest.
bool fetch_tokenizer(Snapshot& snapshot) {
  for (const char* file :
       {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
        "preprocessor_config.json", "processor_config.json", "normalizer.json", "merges.txt"}) {
    snapshot.have(file);
  }
  bool found = false;
  for (const char* file :
       {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"}) {
    found |= snapshot.have(file);
  }
  return found;
}

bool is_folder(std::string_view name_or_path) {
  const Path path(name_or_path);
  if (fs::is_regular_file(path)) {
    refuse("{}: it is a file; name the folder that holds it and its settings", name_or_path);
  }
  return fs::is_directory(path);
}

}  // namespace

ModelFolder fetch_model(std::string_view name_or_path, std::string_view revision,
                        const HubRequest& request) {
  if (is_folder(name_or_path)) return {.path = name_or_path};
  Snapshot snapshot(name_or_path, revision, "config.json", request.on_progress);
  for (const char* file : {"generation_config.json", "quantize_config.json", "quant_config.json"}) {
    snapshot.have(file);
  }
  // Tokenized rows need no tokenizer, so it is for the tokenizer's reader to refuse.
  if (request.tokenizer && !fetch_tokenizer(snapshot) &&
      !snapshot.is_known_absent("tokenizer.json")) {
    log::warn("{}: no tokenizer is cached; `shardtune prepare` fetches it, given network access",
              snapshot.folder().string());
  }
  const auto have = [&](const std::string& file) {
    if (snapshot.have(file)) return true;
    if (file.find("-of-") != std::string::npos) snapshot.check_online(file);  // a shard
    return false;
  };
  if (request.weights && find_weight_files(snapshot.folder(), have).names.empty()) {
    snapshot.refuse_absence("model.safetensors or pytorch_model.bin");
  }
  return snapshot.finish();
}

ModelFolder fetch_adapter(std::string_view name_or_path) {
  if (is_folder(name_or_path)) return {.path = name_or_path};
  Snapshot snapshot(name_or_path, "", "adapter_config.json", {});
  snapshot.have("shardtune.json");
  fetch_tokenizer(snapshot);
  if (!snapshot.have("adapter_model.safetensors") && !snapshot.have("adapter_model.bin")) {
    snapshot.refuse_absence("adapter_model.safetensors");
  }
  return snapshot.finish();
}

}  // namespace shardtune
