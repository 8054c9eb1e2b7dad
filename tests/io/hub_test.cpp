#include "io/hub/hub.h"

#include <algorithm>
#include <cstdlib>

#include "io/hub/download.h"
#include "io/hub/settings.h"
#include "support/files.h"
#include "support/mock_hub.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Request = MockHub::Request;
using Reply = MockHub::Reply;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kToken = "hf_not_a_real_token";

class Hub : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN",
                             "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
                             "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
      ::unsetenv(name);
    }
    set("HF_HOME", home.path());
    set("HF_ENDPOINT", hub.url());
    set("no_proxy", "127.0.0.1");
    for (int i = 0; i < 5000; ++i) weights += std::to_string(i);
    hub.edit([&](auto& contents) {
      contents.files = {{"config.json", "{}"},
                        {"tokenizer.json", "[1]"},
                        {kWeights, weights},
                        {"pytorch_model.bin", "the same again"},
                        {"model.onnx", "and again"}};
    });
  }

  static void set(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

  static ModelFolder fetch(std::string_view revision = "main") {
    return fetch_model("org/model", revision, {.tokenizer = true, .weights = true});
  }
  static std::string refusal() {
    return refusal_of([] { fetch(); });
  }
  static std::string fetch_weights() { return read_file(fetch().path / kWeights); }

  void tamper(const std::function<void(const Request&, Reply&)>& action) {
    hub.edit([&](auto& contents) { contents.tamper = action; });
  }

  void answer_all_with(const Reply& fixed) {
    tamper([=](const Request&, Reply& reply) { reply = fixed; });
  }

  // As "name" or "name@first byte".
  std::vector<std::string> downloads() {
    std::vector<std::string> names;
    for (const Request& request : hub.take_requests()) {
      if (request.method != "GET") continue;
      names.push_back(Path(request.path).filename());
      if (request.first_byte > 0) names.back() += fmt::format("@{}", request.first_byte);
    }
    return names;
  }

  TemporaryFolder home;
  std::string weights;
  MockHub hub;
  const std::string commit = std::string(40, 'a');
  const Path root = home / "hub/models--org--model";
};

TEST_F(Hub, OnlyWhatIsNeededIsDownloadedIntoTheStandardCache) {
  const ModelFolder folder = fetch_model("org/model", "", {});
  EXPECT_EQ(folder.commit, commit);
  EXPECT_EQ(folder.path, root / "snapshots" / commit);
  EXPECT_EQ(read_file(root / "refs/main"), commit);
  // `git hash-object` gives this name to "{}".
  EXPECT_EQ(fs::read_symlink(folder.path / "config.json"),
            "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");
  EXPECT_THAT(downloads(), ElementsAre("config.json"));
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(downloads(), ElementsAre("tokenizer.json", kWeights));
}

TEST_F(Hub, ShardsAndAdaptersAreDownloadedToo) {
  hub.edit([](auto& contents) {
    contents.files = {
        {"config.json", "{}"},
        {"a.bin", "A"},
        {"b.bin", "B"},
        {"pytorch_model.bin.index.json", R"({"weight_map": {"x": "a.bin", "y": "b.bin"}})"},
        {"adapter_config.json", "{ }"},
        {"adapter_model.bin", "C"}};
  });
  EXPECT_EQ(read_file(fetch().path / "b.bin"), "B");
  EXPECT_EQ(read_file(fetch_adapter("org/adapter").path / "adapter_model.bin"), "C");
}

TEST_F(Hub, AFolderAPinnedCommitAndOfflineModeUseNoNetwork) {
  const ModelFolder folder = fetch();
  hub.take_requests();
  EXPECT_EQ(fetch_model(folder.path.string(), "main", {}).commit, "");
  EXPECT_EQ(fetch(commit).path, folder.path);
  set("HF_HUB_OFFLINE", "Yes");
  EXPECT_EQ(fetch().path, folder.path);
  EXPECT_THAT(refusal_of([] { fetch_model("./no/such", "", {}); }), HasSubstr("no such folder"));
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, ACachedModelWithoutATokenizerServesOffline) {
  const ModelFolder folder = fetch_model("org/model", "main", {.weights = true});
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(fetch().path, folder.path);
}

TEST_F(Hub, ABranchFollowsTheHubButAPinnedCommitDoesNot) {
  fetch();
  hub.edit([](auto& contents) {
    contents.commit = std::string(40, 'b');
    contents.files[kWeights] = "newer";
  });
  hub.take_requests();
  EXPECT_EQ(fetch_weights(), "newer");
  EXPECT_THAT(downloads(), ElementsAre(kWeights));
  EXPECT_EQ(read_file(fetch(commit).path / kWeights), weights);
}

TEST_F(Hub, OutOfReachItIsAnErrorThatSuggestsPrepareUnlessTheModelIsCached) {
  answer_all_with({503});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("503"), HasSubstr("shardtune prepare")));
  tamper({});
  fetch_model("org/model", "main", {.tokenizer = true});
  answer_all_with({503});
  EXPECT_THAT(refusal(), AllOf(HasSubstr(kWeights), HasSubstr("shardtune prepare")));
  tamper({});
  fetch();
  set("HF_HUB_ETAG_TIMEOUT", "1");
  answer_all_with({0});
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, AFailureIsNeverMistakenForAFileThatDoesNotExist) {
  tamper([](const Request& request, Reply& reply) {
    if (request.path.ends_with("chat_template.jinja")) reply = {500};
  });
  EXPECT_THAT(refusal(), HasSubstr("chat_template.jinja"));
}

TEST_F(Hub, GatedAndUnknownModelsSayWhatToDo) {
  set("HF_TOKEN", kToken);
  answer_all_with({403, {{"X-Error-Code", "GatedRepo"}}});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("terms at " + hub.url() + "/org/model"),
                               HasSubstr("HF_TOKEN"), Not(HasSubstr(kToken))));
  answer_all_with({401, {{"X-Error-Code", "RepoNotFound"}}});
  EXPECT_THAT(refusal(), HasSubstr("Check the name"));
  answer_all_with({404, {{"X-Error-Code", "RevisionNotFound"}}});
  EXPECT_THAT(refusal(), HasSubstr("model_revision"));
  EXPECT_FALSE(fs::exists(root));
}

TEST_F(Hub, ABrokenDownloadCarriesOnWhereItStopped) {
  tamper([](const Request&, Reply& reply) { reply.sent_bytes = 8000; });
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(downloads(), ElementsAre("config.json", "tokenizer.json", kWeights,
                                       "model.safetensors@8000", "model.safetensors@16000"));
}

TEST_F(Hub, ALaterRunResumesEvenFromAServerThatIgnoresRanges) {
  tamper([](const Request& request, Reply& reply) {
    reply.sent_bytes = 8000;
    if (request.first_byte > 0) reply = {403};
  });
  EXPECT_THROW(fetch(), std::runtime_error);
  EXPECT_FALSE(fs::exists(root / "snapshots" / commit / kWeights));
  hub.take_requests();
  tamper([&](const Request& request, Reply& reply) {
    if (request.first_byte > 0) reply = {.body = weights};
  });
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(downloads(), ElementsAre("model.safetensors@8000"));
}

TEST_F(Hub, OnlyAPartialFileWhoseWriterIsGoneIsTakenOver) {
  const Path blob = fs::canonical(fetch().path / kWeights);
  const auto partial_of = [&](const std::string& writer, size_t bytes) {
    Path path = fmt::format("{}.{}.incomplete", blob.string(), writer);
    write_file(path, weights.substr(0, bytes));
    return path;
  };
  const std::string host = writer_name().substr(0, writer_name().rfind('-'));
  const Path busy_there = partial_of("another.node-7", 9000);
  const Path busy_here = partial_of(fmt::format("{}-{}", host, ::getppid()), 8000);
  const Path killed_here = partial_of(host + "-999999999", 3000);
  const Path killed_there = partial_of("another.node-8", 2000);
  fs::last_write_time(killed_there, fs::file_time_type::clock::now() - std::chrono::hours(1));
  fs::remove(blob);
  hub.take_requests();

  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(downloads(), ElementsAre("model.safetensors@3000"));
  EXPECT_EQ(fs::file_size(busy_there), 9000);
  EXPECT_EQ(fs::file_size(busy_here), 8000);
  EXPECT_FALSE(fs::exists(killed_here) || fs::exists(killed_there));
}

TEST_F(Hub, ARateLimitIsWaitedOutForAsLongAsTheHubSays) {
  using Clock = std::chrono::steady_clock;
  std::map<std::string, Clock::time_point> first_asked;
  int refusals = 0;
  tamper([&](const Request& request, Reply& reply) {
    if (!request.path.ends_with(kWeights)) return;
    const Clock::time_point since = first_asked.emplace(request.method, Clock::now()).first->second;
    if (Clock::now() - since >= std::chrono::seconds(2)) return;
    ++refusals;
    reply = request.method == "HEAD" ? Reply{429, {{"RateLimit", "\"resolvers\";r=0;t=2"}}}
                                     : Reply{429, {{"Retry-After", "2"}}};
  });
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_EQ(refusals, 2);
}

TEST_F(Hub, ARateLimitThatLastsSuggestsATokenUnlessTheModelIsCached) {
  answer_all_with({429, {{"Retry-After", "3600"}}});
  EXPECT_THAT([] { fetch(); }, testing::ThrowsMessage<std::runtime_error>(
                                   AllOf(HasSubstr("another 3600 s"), HasSubstr("HF_TOKEN"))));
  tamper({});
  fetch();
  answer_all_with({429, {{"Retry-After", "300"}}});
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, TheTemplateForToolsAndAnAdaptersOwnTokenizerAreFetched) {
  hub.edit([](auto& contents) {
    contents.files.insert({{"additional_chat_templates/tool_use.jinja", "tools"},
                           {"adapter_config.json", "{ }"},
                           {"adapter_model.bin", "C"}});
  });
  EXPECT_EQ(read_file(fetch().path / "additional_chat_templates/tool_use.jinja"), "tools");
  EXPECT_EQ(read_file(fetch_adapter("org/adapter").path / "tokenizer.json"), "[1]");
}

TEST_F(Hub, BytesWithTheWrongChecksumNeverEnterTheCache) {
  for (const char* file : {"config.json", kWeights}) {
    tamper([=](const Request& request, Reply& reply) {
      if (request.gets(file)) reply.body[1] ^= 1;
    });
    EXPECT_THAT([] { fetch(); }, testing::ThrowsMessage<std::runtime_error>(HasSubstr("checksum")));
    EXPECT_FALSE(fs::exists(root / "snapshots" / commit / file));
  }
  tamper({});
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, TheTokenGoesToTheHubAloneAndIsNeverWritten) {
  MockHub storage;
  storage.edit([&](auto& contents) { contents.files[kWeights] = weights; });
  set("HF_TOKEN", kToken);
  tamper([&](const Request& request, Reply& reply) {
    if (request.path.ends_with(kWeights)) {
      reply = {302,
               {{"Location", storage.url() + request.path},
                {"X-Linked-Etag", reply.headers["ETag"]},
                {"X-Linked-Size", std::to_string(weights.size())}}};
    } else if (request.path.starts_with("/org/")) {
      reply = {307, {{"Location", "/renamed" + request.path}}};
    }
  });
  EXPECT_EQ(fetch_weights(), weights);
  for (const Request& request : hub.take_requests()) {
    EXPECT_EQ(request.authorization, fmt::format("Bearer {}", kToken)) << request.path;
  }
  EXPECT_THAT(storage.take_requests(), ElementsAre(testing::Field(&Request::authorization, "")));
  for (const auto& entry : fs::recursive_directory_iterator(home.path())) {
    if (entry.is_directory()) continue;
    EXPECT_THAT(read_file(entry.path()), Not(HasSubstr(kToken)));
  }
}

TEST_F(Hub, NamesFromTheServerCannotLeadOutOfTheCache) {
  tamper([](const Request&, Reply& reply) { reply.headers["ETag"] = "\"../../x\""; });
  EXPECT_THAT(refusal(), HasSubstr("ETag"));
  tamper([](const Request&, Reply& reply) { reply.headers["X-Repo-Commit"] = "../.."; });
  EXPECT_THAT(refusal(), HasSubstr("HF_ENDPOINT"));
}

TEST_F(Hub, RanksThatShareACacheDownloadEachFileOnce) {
  std::vector<std::jthread> ranks(4);
  for (auto& rank : ranks) rank = std::jthread([&] { EXPECT_EQ(fetch_weights(), weights); });
  ranks.clear();
  EXPECT_THAT(downloads(), ElementsAre("config.json", "tokenizer.json", kWeights));
}

TEST_F(Hub, VariablesHaveTheirStandardPrecedence) {
  home.write("token", "from_file\n");
  EXPECT_EQ(HubSettings::from_environment().token, "from_file");
  set("HUGGING_FACE_HUB_TOKEN", "older");
  set("HUGGINGFACE_HUB_CACHE", home / "older");
  EXPECT_EQ(HubSettings::from_environment().token, "older");
  EXPECT_EQ(HubSettings::from_environment().cache, home / "older");
  set("HF_TOKEN", "newer");
  set("HF_HUB_CACHE", home / "newer");
  EXPECT_EQ(HubSettings::from_environment().token, "newer");
  EXPECT_EQ(HubSettings::from_environment().cache, home / "newer");
}

}  // namespace
}  // namespace shardtune::test
