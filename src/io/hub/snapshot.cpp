#include "io/hub/snapshot.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/output_file.h"
#include "core/regex.h"
#include "core/text.h"
#include "io/hub/download.h"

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

}  // namespace

HubSnapshot::HubSnapshot(RepositoryKind kind, std::string_view repo, std::string_view revision,
                         const std::function<void()>& on_progress)
    : kind_(kind),
      settings_(HubSettings::from_environment()),
      client_(settings_.endpoint, settings_.token, on_progress),
      on_progress_(on_progress),
      repo_(repo),
      revision_(revision.empty() ? "main" : revision),
      anchor_(kind.anchor.empty() ? "list of files" : kind.anchor) {
  check_names();
  std::string name = fmt::format("{}s--{}", kind.noun, repo_);
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  root_ = settings_.cache / name;
  if (settings_.offline) offline_because_ = "HF_HUB_OFFLINE is set";
  resolve_revision();
  if (kind.anchor.empty()) {
    list_files();
  } else if (!have(anchor_)) {
    refuse_absence(anchor_);
  }
}

void HubSnapshot::list_files() {
  if (fs::exists(listing_path())) return;
  static const Regex kNextPage(R"(<([^>]+)>\s*;\s*rel="?next)");
  std::string listing;
  std::optional<std::string> url = fmt::format("{}/api/{}s/{}/tree/{}?recursive=true",
                                               settings_.endpoint, kind_.noun, repo_, commit_);
  while (url) {
    std::string body;
    const std::optional<HttpResponse> page = ask(*url, anchor_, &body);
    if (!page) refuse_absence(anchor_);
    if (page->status == 404) refuse_answer(*page, anchor_);
    const JsonObject entries({{"entries", Json::parse(body, *url)}}, *url);
    for (const JsonObject& entry : entries.get<std::vector<JsonObject>>("entries")) {
      const Path path = entry.get<std::string>("path");
      if (path.is_absolute() || std::ranges::count(path, "..") > 0)
        refuse("{}: it lists {}, which is outside it", repo_, path.string());
      if (entry.get<std::string>("type") == "file") listing += path.string() + "\n";
    }
    url = kNextPage.search(page->header("link"), 1);
  }
  make_folder(listing_path().parent_path());
  write_file(listing_path(), listing);
}

Path HubSnapshot::listing_path() const { return root_ / ".listings" / commit_; }

std::vector<std::string> HubSnapshot::files() const {
  return split_words(read_file(listing_path()), '\n');
}

std::string HubSnapshot::page() const {
  return fmt::format("{}/{}{}", settings_.endpoint, kind_.noun == kDatasets.noun ? "datasets/" : "",
                     repo_);
}

Path HubSnapshot::folder() const { return root_ / "snapshots" / commit_; }

bool HubSnapshot::is_known_absent(const std::string& file) const {
  return fs::exists(absence_path(file));
}

bool HubSnapshot::have(const std::string& file) {
  if (fs::exists(folder() / file)) return true;
  if (is_known_absent(file)) return false;
  const std::optional<HttpResponse> head = ask(url_of(commit_, file), file);
  if (!head) return false;
  if (head->status == 404) {
    if (file == anchor_) refuse_answer(*head, file);
    try_to_write(absence_path(file), "");
    return false;
  }
  fetch(file, *head);
  return true;
}

void HubSnapshot::check_online(std::string_view what) const {
  if (offline_because_.empty()) return;
  refuse(
      "{}: there is no such folder, its {} is not in the cache {}, and {}. Run `shardtune "
      "prepare` with the same options on a machine with network access, such as a login node",
      repo_, what, settings_.cache.string(), offline_because_);
}

void HubSnapshot::refuse_absence(std::string_view what) const {
  check_online(what);
  refuse("{}: the repository has no {}", repo_, what);
}

// The branch moves last, so that an interrupted update leaves its older commit in use.
ModelFolder HubSnapshot::finish() const {
  if (!is_commit(revision_) && cached_commit() != commit_) try_to_write(ref_path(), commit_);
  return {folder(), commit_};
}

void HubSnapshot::check_names() const {
  if (!Regex(R"(\w[\w.-]*(/\w[\w.-]*)?)").matches_whole(repo_)) {
    refuse("{}: there is no such folder, and it is no hub name such as \"org/{}\"", repo_,
           kind_.noun);
  }
  if (!Regex(R"([\w+-][\w.+-]*(/[\w+-][\w.+-]*)*)").matches_whole(revision_)) {
    refuse("{}_revision: \"{}\" is no branch, tag or commit", kind_.noun, revision_);
  }
}

Path HubSnapshot::absence_path(const std::string& file) const {
  return root_ / ".no_exist" / commit_ / file;
}

Path HubSnapshot::ref_path() const { return root_ / "refs" / revision_; }

std::string HubSnapshot::cached_commit() const {
  std::string commit;
  std::ifstream(ref_path()) >> commit;
  return is_commit(commit) ? commit : "";
}

void HubSnapshot::resolve_revision() {
  commit_ = is_commit(revision_) ? revision_ : cached_commit();
  is_cached_ =
      !commit_.empty() && fs::exists(kind_.anchor.empty() ? listing_path() : folder() / anchor_);
  if (is_commit(revision_)) return;
  std::string facts;
  const std::optional<HttpResponse> head =
      !kind_.anchor.empty() ? ask(url_of(revision_, anchor_), anchor_)
                            : ask(fmt::format("{}/api/{}s/{}/revision/{}", settings_.endpoint,
                                              kind_.noun, repo_, url_escape(revision_)),
                                  anchor_, &facts);
  if (!head) {
    if (!is_cached_) refuse_absence(anchor_);
    return;
  }
  if (head->status == 404) refuse_answer(*head, anchor_);
  commit_ = facts.empty() ? head->header("x-repo-commit")
                          : JsonObject::parse(facts, page()).get<std::string>("sha", "");
  if (!is_commit(commit_)) {
    refuse("{}: {} did not answer as the hub does; check HF_ENDPOINT and any proxy", repo_,
           settings_.endpoint);
  }
}

std::string HubSnapshot::url_of(const std::string& revision, const std::string& file) const {
  std::string url = fmt::format("{}/resolve/{}", page(), url_escape(revision));
  for (const Path& part : Path(file)) url += "/" + url_escape(part.string());
  return url;
}

// The headers, and the body if it is wanted; or a 404. Empty if we are offline, or turn out to be
// at first contact.
std::optional<HttpResponse> HubSnapshot::ask(const std::string& url, const std::string& file,
                                             std::string* body) {
  if (!offline_because_.empty()) return std::nullopt;
  const bool can_do_without = is_cached_ && !reached_;
  HttpResponse head;
  for (int attempt = 0; head.may_pass() && attempt < (can_do_without ? 1 : kAttempts); ++attempt) {
    if (attempt > 0) back_off(attempt - 1);
    const int64_t timeout_s = settings_.metadata_timeout_s;
    HttpRequest request{
        .url = url,
        .timeout_s = reached_ ? timeout_s : std::min(timeout_s, kFirstContactTimeoutS),
        .final_header = "x-linked-etag",
        .waits_out_rate_limit = !can_do_without};
    if (body != nullptr) {
      request.on_body = [body](int64_t offset, std::string_view piece) {
        body->replace(offset, body->npos, piece);
      };
    }
    head = client_.send(request);
  }
  if (!head.may_pass() && (head.status < 400 || head.status == 404)) {
    reached_ = true;
    return head;
  }
  if (!head.may_pass() && !can_do_without) refuse_answer(head, file);
  offline_because_ =
      head.may_pass() ? fmt::format("{} cannot be reached ({})", settings_.endpoint, head.outcome())
                      : denial(head);
  // In mid-fetch, to go on would be to mistake a failure for a file that does not exist.
  if (reached_) check_online(file);
  if (is_cached_) log::warn("{}: {}; using the cached copy", repo_, offline_because_);
  return std::nullopt;
}

std::string HubSnapshot::denial(const HttpResponse& head) const {
  if (head.is_rate_limited()) return head.outcome();
  const std::string_view token = settings_.token.empty() ? "none is set" : "yours was refused";
  if (head.header("x-error-code") == "GatedRepo") {
    return fmt::format(
        "the {} is gated. Accept its terms at {}, then set HF_TOKEN to a "
        "token of that account ({})",
        kind_.noun, page(), token);
  }
  return fmt::format(
      "the hub has no such repository for us ({}). Check the name; a private or "
      "gated one needs HF_TOKEN ({})",
      head.outcome(), token);
}

void HubSnapshot::refuse_answer(const HttpResponse& head, const std::string& file) const {
  if (head.is_rate_limited()) fail("{}: {}", repo_, head.outcome());
  const std::string code = head.header("x-error-code");
  if (code == "RevisionNotFound") {
    refuse("{}: it has no branch, tag or commit \"{}\"; check {}_revision", repo_, revision_,
           kind_.noun);
  }
  if (code == "EntryNotFound") refuse("{}: the repository has no {}", repo_, file);
  refuse("{}: {}{}", repo_, code == "GatedRepo" ? "" : "there is no such folder, and ",
         denial(head));
}

void HubSnapshot::fetch(const std::string& file, const HttpResponse& head) {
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
void HubSnapshot::link(const Path& blob, const Path& name) {
  make_folder(name.parent_path());
  const Path temporary = fmt::format("{}.{}{}", name.string(), writer_name(), kTemporarySuffix);
  fs::remove(temporary);
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(name.parent_path()), temporary, error);
  if (error) fs::copy_file(blob, temporary);
  fs::rename(temporary, name);
}

}  // namespace shardtune
