// The cache, splits, the order of examples and the summary.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <thread>

#include "data/cache.h"
#include "data/fixture.h"
#include "data/order.h"
#include "objectives/summary.h"

namespace shardtune::data {
namespace {

namespace fs = std::filesystem;

class Cache : public DataTest {
 protected:
  std::vector<Path> files() const {
    return {fs::directory_iterator(request.cache_folder / "data"), fs::directory_iterator()};
  }
};

TEST_F(Cache, ASecondLoadReusesTheFileWithItsWarnings) {
  settings.max_length = 3;
  const Dataset first = load("a.csv", "text\n1234");
  const auto written = fs::last_write_time(files().at(0));
  const Dataset second = load("a.csv", "text\n1234");
  ASSERT_EQ(files().size(), 1);
  EXPECT_EQ(fs::last_write_time(files()[0]), written);
  EXPECT_EQ(second.fingerprint(), first.fingerprint());
  EXPECT_THAT(second.findings().warnings, ElementsAre(HasSubstr("cut to max_length (3)")));
}

TEST_F(Cache, ChangedDataSettingsTokenizerOrTemplateAreNoticed) {
  const auto fingerprint = [&](std::string_view row) { return load("a.csv", row).fingerprint(); };
  const std::string table = "instruction,output\n1,2";
  std::set<uint64_t> seen = {fingerprint(table), fingerprint("instruction,output\n1,3")};
  const std::string turns =
      "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
      "{% if add_generation_prompt %}[assistant]{% endif %}";
  settings.chat_template = folder.write("t.jinja", turns);
  seen.insert(fingerprint(table));
  folder.write("t.jinja", "{{ strftime_now('%d') }}" + turns);
  seen.insert(fingerprint(table));
  settings.template_date = "2025-01-02";
  seen.insert(fingerprint(table));
  settings.prompt_format = PromptFormat::Raw;
  seen.insert(fingerprint(table));
  use_model("gpt2", "causal_lm");
  seen.insert(fingerprint(table));
  EXPECT_EQ(seen.size(), 7);
}

TEST_F(Cache, ADamagedFileIsBuiltAgain) {
  const Ids ids = load("a.csv", "text\n1234")[0].ids;
  const Path path = files().at(0);
  std::string flipped = read_file(path);
  flipped[8] ^= 1;
  for (const std::string& damaged : {flipped, flipped.substr(0, 20), std::string()}) {
    write_file(path, damaged);
    EXPECT_EQ(load("a.csv", "text\n1234")[0].ids, ids);
  }
}

TEST_F(Cache, ARefusalLeavesNothingBehind) {
  EXPECT_THAT(refusal("a.csv", "text\n1\n2,3"), HasSubstr("line 3"));
  EXPECT_THAT(files(), ElementsAre());
}

TEST_F(Cache, LoadingWorksWhereNothingCanBeKept) {
  request.cache_folder = folder.write("file", "") / "cache";
  EXPECT_THAT(shown("a.csv", "text\n1"), ElementsAre("<s>⟦1</s>⟧"));
}

TEST_F(Cache, OfProcessesThatStartTogetherOneBuilds) {
  constexpr int kProcesses = 4;
  for (int i = 0; i < kProcesses; ++i) {
    if (::fork() != 0) continue;
    int builds = 0;
    const auto store = open_or_build(request, 1, [&](StoreWriter& writer) {
      ++builds;
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      writer.add(Record({.ids = {1, 2}}, {}));
      return Findings{};
    });
    ::_exit(store->size() == 1 ? builds : 100);
  }
  int builds = 0;
  for (int status = 0; ::wait(&status) > 0;)
    builds += WIFEXITED(status) ? WEXITSTATUS(status) : 100;
  EXPECT_EQ(builds, 1);
  EXPECT_EQ(files().size(), 1);
}

using Loading = DataTest;

TEST_F(Loading, ThreadsKeepTheRowsInOrderAndNameTheFirstFault) {
  std::string rows;
  for (int i = 0; i < 5000; ++i) rows += fmt::format("{{\"id\": {0}, \"text\": \"{0}\"}}\n", i);
  request.threads = 4;
  const Dataset dataset = load("a.jsonl", rows);
  for (int i = 0; i < 5000; ++i) ASSERT_EQ(dataset[i].id, std::to_string(i));
  EXPECT_THAT(refusal("a.jsonl", rows + "{\n" + rows + "{\n"), HasSubstr("line 5001:"));
}

TEST_F(Loading, ASplitIsDisjointSeededAndStratified) {
  task = "sequence_classification";
  std::string table = "text,label\n";
  for (int i = 0; i < 100; ++i) table += fmt::format("{},{}\n", i, i < 20 ? "rare" : "usual");
  const Path file = folder.write("a.csv", table);
  settings.validation_split = 0.1;
  std::set<uint64_t> fingerprints;
  for (settings.data_seed = 0; settings.data_seed < 5; ++settings.data_seed) {
    const TrainingData data = load_both(file);
    ASSERT_EQ(data.validation.size(), 10);
    EXPECT_THAT(summary_lines(data, objective()->row()),
                Contains("2 classes: rare (18), usual (72)"));
    EXPECT_EQ(count_overlap(data.train, data.validation), 0);
    fingerprints.insert(data.validation.fingerprint());
    fingerprints.insert(load_both(file).validation.fingerprint());
  }
  EXPECT_EQ(fingerprints.size(), 5);
  settings.validation_split = 0.999;
  EXPECT_THAT(refusal_of([&] { load_both(file); }), HasSubstr("none for training"));
}

TEST_F(Loading, TheSummaryCountsTokensCutsAndOverlap) {
  settings.max_length = 6;
  const TrainingData data =
      load_both(folder.write("t.csv", "prompt,completion\n1,2\n1,23\n3,4\n123456,7\n"),
                folder.write("v.csv", "prompt,completion\n3,9\n5,6\n"));
  EXPECT_THAT(
      summary_lines(data, objective()->row()),
      ElementsAre("training data: 4 examples, 19 tokens, 7 trained (36.8%); lengths: median "
                  "4, p90 6, p99 6, longest 6; 1 cut, 1 with no label",
                  HasSubstr("validation data: 2 examples, 8 tokens"),
                  HasSubstr("overlap: 1 of 2")));
}

// Example i has lengths[i] tokens; one of a single token has no label.
Dataset dataset_of(const std::vector<int>& lengths) {
  std::vector<Example> examples;
  for (const int length : lengths)
    examples.push_back({.ids = Ids(length, 5), .labels = Ids(length, 5)});
  return {*test::objective_named("causal_lm"), examples};
}

std::vector<Item> items_of_epoch(const Order& order, int64_t epoch) {
  std::vector<Item> items;
  for (int64_t step = 0; step < order.steps_per_epoch(); ++step) {
    for (Item& item : order.items_of_step(epoch * order.steps_per_epoch() + step))
      items.push_back(item);
  }
  return items;
}

TEST(Ordering, EachEpochHasEveryExampleOnceInAnOrderOfItsOwn) {
  const Dataset dataset = dataset_of(std::vector<int>(21, 3));
  const Order order(dataset, {.global_batch_size = 4});
  const std::vector<Item> in_order = items_of_epoch(Order(dataset, {.shuffle = false}), 1);
  EXPECT_EQ(order.steps_per_epoch(), 6);
  EXPECT_EQ(order.items_of_step(11).size(), 1);
  EXPECT_TRUE(std::is_sorted(in_order.begin(), in_order.end()));
  EXPECT_THAT(items_of_epoch(order, 1), ::testing::UnorderedElementsAreArray(in_order));
  EXPECT_NE(items_of_epoch(order, 1), items_of_epoch(order, 0));
  EXPECT_NE(items_of_epoch(order, 0), items_of_epoch(Order(dataset, {.seed = 1}), 0));
  EXPECT_EQ(items_of_epoch(order, 1), items_of_epoch(Order(dataset, {.global_batch_size = 5}), 1));
}

TEST(Ordering, ShufflingFavorsNoPlace) {
  constexpr int kCount = 5;
  constexpr int kKeys = 10'000;
  for (int index = 0; index < kCount; ++index) {
    std::vector<int> times(kCount);
    for (int key = 0; key < kKeys; ++key) ++times[shuffled_index(key, index, kCount)];
    for (const int found : times) EXPECT_NEAR(found, 1.0 * kKeys / kCount, 160);  // 4 deviations
  }
}

TEST(Ordering, ExamplesWithNoLabelAreLeftOut) {
  EXPECT_THAT(items_of_epoch(Order(dataset_of({3, 1, 3}), {.shuffle = false}), 0),
              ElementsAre(Item{0}, Item{2}));
}

TEST(Ordering, PacksHoldWholeExamplesAndWasteLittle) {
  EXPECT_THAT(
      items_of_epoch(Order(dataset_of({3, 5, 2, 7, 8}), {.shuffle = false, .pack_tokens = 8}), 0),
      ElementsAre(Item{0, 1}, Item{2}, Item{3}, Item{4}));
  std::vector<int> lengths;
  for (int i = 0; i < 1000; ++i) lengths.push_back(2 + i * i % 127);
  const Order order(dataset_of(lengths), {.global_batch_size = 3, .pack_tokens = 256});
  std::vector<int> times(lengths.size());
  for (const Item& pack : items_of_epoch(order, 2)) {
    int tokens = 0;
    for (const int64_t example : pack) {
      tokens += lengths[example];
      ++times[example];
    }
    EXPECT_LE(tokens, 256);
  }
  EXPECT_THAT(times, ::testing::Each(1));
  EXPECT_GT(std::accumulate(lengths.begin(), lengths.end(), 0.0),
            0.97 * 256 * order.items_per_epoch());
}

}  // namespace
}  // namespace shardtune::data
