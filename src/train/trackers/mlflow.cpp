// An MLflow tracking server, through its REST interface.

#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "io/http.h"
#include "parallel/environment.h"
#include "runtime/job/status.h"
#include "train/trackers/tracker.h"

namespace shardtune::trackers {
namespace {

// The server's limits.
constexpr size_t kParamsPerRequest = 100;
constexpr size_t kLongestParam = 6000;

int64_t now_ms() { return std::llround(seconds_since_epoch() * 1000); }

std::string server_address() {
  std::string address = environment_text("MLFLOW_TRACKING_URI");
  while (address.ends_with('/')) address.pop_back();
  return address;
}

class Mlflow final : public Tracker {
 public:
  explicit Mlflow(const Run& run)
      : run_(run),
        kept_id_(run, "mlflow"),
        server_(server_address()),
        client_(server_, environment_text("MLFLOW_TRACKING_TOKEN"), {}) {}

  // The id is kept only once the server has all that came before, so that a resume can rely on it.
  void begin() override {
    if (const std::string kept = kept_id_.get(); can_continue(kept)) {
      id_ = kept;
      return post("runs/update", {{"status", "RUNNING"}});
    }
    if (id_.empty()) id_ = create_run();
    send_options();
    for (const Metrics& row : run_.history.rows) append(row);
    kept_id_.set(id_);
  }

  void append(const Metrics& row) override {
    Json metrics = Json::array();
    for (const auto& [name, value] : row) {
      if (name == "step") continue;
      metrics.push_back({{"key", name},
                         {"value", std::isfinite(value) ? Json(value) : Json("NaN")},
                         {"timestamp", now_ms()},
                         {"step", step_of(row)}});
    }
    post("runs/log-batch", {{"metrics", metrics}});
  }

  void end(Ending ending) override {
    const char* status = ending == Ending::Finished  ? "FINISHED"
                         : ending == Ending::Stopped ? "KILLED"
                                                     : "FAILED";
    post("runs/update", {{"status", status}, {"end_time", now_ms()}});
  }

 private:
  bool can_continue(const std::string& id) {
    if (id.empty()) return false;
    const std::optional<JsonObject> found = ask("runs/get?run_id=" + url_escape(id));
    if (found && info_of(*found).get<std::string>("lifecycle_stage") == "active") return true;
    log::warn("report_to: mlflow: the server no longer has the run {}, so it gets a new one", id);
    return false;
  }

  std::string create_run() {
    const Json run = {
        {"experiment_id", experiment_id()}, {"run_name", run_.name}, {"start_time", now_ms()}};
    return info_of(require("runs/create", run)).get<std::string>("run_id");
  }

  std::string experiment_id() {
    std::string name = run_.project;
    if (name.empty()) name = environment_text("MLFLOW_EXPERIMENT_NAME");
    if (name.empty()) name = "shardtune";
    const std::optional<JsonObject> found =
        ask("experiments/get-by-name?experiment_name=" + url_escape(name));
    return (found ? found->get<JsonObject>("experiment")
                  : require("experiments/create", {{"name", name}}))
        .get<std::string>("experiment_id");
  }

  // Only to a new run, since the server lets no param change.
  void send_options() {
    std::vector<Json> params;
    for (const auto& [key, value] : run_.history.options) {
      if (!value.empty())
        params.push_back({{"key", key}, {"value", value.substr(0, kLongestParam)}});
      if (params.size() == kParamsPerRequest || key == run_.history.options.back().first)
        post("runs/log-batch", {{"params", std::exchange(params, {})}});
    }
  }

  static JsonObject info_of(const JsonObject& answer) {
    return answer.get<JsonObject>("run").get<JsonObject>("info");
  }

  void post(const std::string& path, Json body) {
    body.set("run_id", id_);
    require(path, body);
  }

  JsonObject require(const std::string& path, const Json& body) {
    std::optional<JsonObject> answer = ask(path, body.dump());
    if (!answer) fail("{} answered HTTP status 404", path);
    return *std::move(answer);
  }

  // Nothing if the server has no such thing.
  std::optional<JsonObject> ask(const std::string& path, std::string body = "") {
    std::string answer;
    const HttpResponse response =
        client_.send({.url = server_ + "/api/2.0/mlflow/" + path,
                      .on_body = [&](int64_t, std::string_view piece) { answer += piece; },
                      .waits_out_rate_limit = false,
                      .json_to_post = std::move(body),
                      .user = environment_text("MLFLOW_TRACKING_USERNAME"),
                      .password = environment_text("MLFLOW_TRACKING_PASSWORD")});
    if (response.status == 404) return std::nullopt;
    if (response.status == 0) fail("the server cannot be reached: {}", response.error);
    if (response.status != 200)
      fail("{} answered HTTP status {}: {}", path, response.status, response.complaint);
    return JsonObject::parse(answer, "the server's answer");
  }

  Run run_;
  RunId kept_id_;
  std::string server_;
  HttpClient client_;
  std::string id_;
};

}  // namespace

std::unique_ptr<Tracker> mlflow(const Run& run) { return std::make_unique<Mlflow>(run); }

}  // namespace shardtune::trackers
