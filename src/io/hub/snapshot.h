#pragma once
// One commit of one repository, as the cache holds it:
//   models--org--name/{refs/<branch>, blobs/<etag>, snapshots/<commit>/<file>, .no_exist/<commit>/}

#include <optional>
#include <string>
#include <vector>

#include "io/http.h"
#include "io/hub/hub.h"
#include "io/hub/settings.h"

namespace shardtune {

struct RepositoryKind {
  std::string_view noun;
  // A file that every such repository has. Where there is none, its files are listed.
  std::string_view anchor;
};
inline constexpr RepositoryKind kDatasets{"dataset"};

class HubSnapshot {
 public:
  HubSnapshot(RepositoryKind kind, std::string_view repo, std::string_view revision,
              const std::function<void()>& on_progress);

  Path folder() const;
  // Of a kind that is listed.
  std::vector<std::string> files() const;
  bool is_known_absent(const std::string& file) const;
  // Fetches the file if the repository has it. Offline, what is not cached counts as absent.
  bool have(const std::string& file);

  // Refuses if we are offline, since the repository may well have `what`.
  void check_online(std::string_view what) const;
  [[noreturn]] void refuse_absence(std::string_view what) const;
  ModelFolder finish() const;

 private:
  void check_names() const;
  Path absence_path(const std::string& file) const;
  Path ref_path() const;
  Path listing_path() const;
  std::string cached_commit() const;
  void resolve_revision();
  void list_files();
  std::string page() const;
  std::string url_of(const std::string& revision, const std::string& file) const;
  std::optional<HttpResponse> ask(const std::string& url, const std::string& file,
                                  std::string* body = nullptr);
  std::string denial(const HttpResponse& head) const;
  [[noreturn]] void refuse_answer(const HttpResponse& head, const std::string& file) const;
  void fetch(const std::string& file, const HttpResponse& head);
  static void link(const Path& blob, const Path& name);

  RepositoryKind kind_;
  HubSettings settings_;
  HttpClient client_;
  std::function<void()> on_progress_;
  std::string repo_;
  std::string revision_;
  std::string anchor_;  // or what stands for it in messages
  Path root_;
  std::string commit_;
  std::string offline_because_;
  bool is_cached_ = false;
  bool reached_ = false;
};

}  // namespace shardtune
