// Weights & Biases documents no interface but its Python client, so wandb_client.py runs beside us
// and is given JSON, a line at a time.

#include <chrono>

#include "core/child.h"
#include "core/error.h"
#include "core/json.h"
#include "parallel/environment.h"
#include "train/trackers/tracker.h"
#include "wandb_client.h"

namespace shardtune::trackers {
namespace {

// For the client to take a line, or to upload the last ones.
constexpr std::chrono::seconds kPatience{60};

Json json_of(const Metrics& row) {
  Json json = {{"train/global_step", step_of(row)}};
  for (const auto& [tag, value] : tagged(row)) json.set(tag, value);
  return json;
}

class Wandb final : public Tracker {
 public:
  explicit Wandb(const Run& run) : run_(run), id_(run, "wandb") {}

  void begin() override {
    const std::string python = environment_text("SHARDTUNE_PYTHON");
    client_.emplace(
        std::vector<std::string>{python.empty() ? "python3" : python, "-c", kWandbClient});
    Json options = Json::object();
    for (const auto& [key, value] : run_.history.options) options.set(key, value);
    Json earlier = Json::array();
    for (const Metrics& row : run_.history.rows) earlier.push_back(json_of(row));
    send({{"folder", run_.folder.string()},
          {"name", run_.name},
          {"project", run_.project},
          {"id_file", id_.file().string()},
          {"options", options},
          {"earlier_rows", earlier}});
  }

  void append(const Metrics& row) override { send({{"row", json_of(row)}}); }

  // A stopped run has not failed, and the service has no word of its own for it.
  void end(Ending ending) override {
    send({{"exit_code", ending == Ending::Failed ? 1 : 0}});
    client_->finish(kPatience);
  }

 private:
  void send(const Json& message) { client_->write(message.dump() + "\n", kPatience); }

  Run run_;
  RunId id_;
  std::optional<Child> client_;
};

}  // namespace

std::unique_ptr<Tracker> wandb(const Run& run) { return std::make_unique<Wandb>(run); }

}  // namespace shardtune::trackers
