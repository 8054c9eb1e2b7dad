#include "data/hub/layout.h"
#include "support/files.h"

namespace shardtune::data {
namespace {

using testing::HasSubstr;

TEST(HubLayout, WithoutACardTheFirstRuleThatMatchesHoldsForAllFiles) {
  EXPECT_EQ(
      find_splits(
          {"data/test-00000-of-00001.parquet", "data/train-00001-of-00002.parquet",
           "data/train-00000-of-00002.parquet", "data/extra-00000-of-00001-ab.parquet", "dev.csv"},
          "", ""),
      (FilesBySplit{
          {"train", {"data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"}},
          {"test", {"data/test-00000-of-00001.parquet"}},
          {"extra", {"data/extra-00000-of-00001-ab.parquet"}}}));
  EXPECT_EQ(
      find_splits({"my_training/test.jsonl", "val2/a.jsonl", "test.jsonl"}, "", ""),
      (FilesBySplit{{"train", {"my_training/test.jsonl"}}, {"validation", {"val2/a.jsonl"}}}));
  EXPECT_EQ(find_splits({"a-train.csv.gz", "eval_1.csv", "contest.csv", "pretrain.csv"}, "", ""),
            (FilesBySplit{{"train", {"a-train.csv.gz"}}, {"test", {"eval_1.csv"}}}));
  EXPECT_EQ(find_splits({"README.md", ".git/a.json", "__x/a.json", "config.json", "b.json",
                         "a.parquet", "run.py"},
                        "", ""),
            (FilesBySplit{{"train", {"a.parquet"}}}));
}

TEST(HubLayout, ACardNamesConfigsAndTheirFiles) {
  const std::vector<std::string> files = {"en/a.csv", "en/deep/er/b.csv", "en/c.csv",
                                          "de/train.csv", "de/test.csv"};
  const std::string card = R"(---
license: mit
configs:
- config_name: en
  default: true
  data_files:
  - split: big
    path: [en/c.csv, "en/*/**"]
  - split: small
    path: ./en/a*
- config_name: de
  data_dir: de
  sep: ";"
- config_name: every
  data_files: "**/?.csv"
- config_name: odd
  field: rows
---
# Rows
)";
  EXPECT_EQ(find_splits(files, card, ""),
            (FilesBySplit{{"big", {"en/c.csv", "en/deep/er/b.csv"}}, {"small", {"en/a.csv"}}}));
  EXPECT_EQ(find_splits(files, card, "de"),
            (FilesBySplit{{"train", {"de/train.csv"}}, {"test", {"de/test.csv"}}}));
  EXPECT_EQ(find_splits(files, card, "every"),
            (FilesBySplit{{"train", {"en/a.csv", "en/c.csv", "en/deep/er/b.csv"}}}));
  EXPECT_THAT(test::refusal_of([&] { find_splits(files, card, "fr"); }),
              HasSubstr("one of en, de, every, odd"));
  EXPECT_THAT(test::refusal_of([&] { find_splits(files, card, "odd"); }), HasSubstr("`field`"));
  EXPECT_THAT(test::refusal_of([] { find_splits({"load.py"}, "", ""); }),
              HasSubstr("refs/convert/parquet"));
  EXPECT_THAT(test::refusal_of([&] { find_splits(files, "---\nconfigs: [{\n---", ""); }),
              HasSubstr("cannot be read"));
}

TEST(HubLayout, TheCardNamesEachConfigsClasses) {
  const std::string card = R"(---
dataset_info:
- config_name: en
  features:
  - {name: text, dtype: string}
  - name: label
    dtype: {class_label: {names: {'1': good, '0': bad}}}
- config_name: tagged
  features:
  - name: ner_tags
    sequence: {class_label: {names: [O, B-PER]}}
  - name: turns
    list: [{name: role, dtype: string}]
configs:
- {config_name: en, default: true}
- config_name: tagged
---)";
  EXPECT_EQ(find_class_names(card, ""), (ClassNames{{"label", {"bad", "good"}}}));
  EXPECT_EQ(find_class_names(card, "tagged"), (ClassNames{{"ner_tags", {"O", "B-PER"}}}));
  EXPECT_EQ(find_class_names("# Rows", ""), ClassNames());
}

TEST(HubLayout, TheParquetCopyHasAFolderForEachConfig) {
  const std::vector<std::string> files = {"en/train/0000.parquet", "de/train/0000.parquet"};
  EXPECT_EQ(find_splits(files, "", "de"), (FilesBySplit{{"train", {"de/train/0000.parquet"}}}));
  EXPECT_THAT(test::refusal_of([&] { find_splits(files, "", "fr"); }),
              HasSubstr("no data files in fr/"));
}

}  // namespace
}  // namespace shardtune::data
