#include <cmath>

#include "support/files.h"
#include "train/report/chart.h"
#include "train/report/model_card.h"
#include "train/report/page.h"
#include "train/trackers/tensorboard.h"

namespace shardtune::report {
namespace {

using test::TemporaryFolder;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kRows = R"({"step": 0, "eval_loss": 3.5, "eval_accuracy": 0.25}
{"step": 10, "epoch": 0.5, "loss": 3, "grad_norm": null, "learning_rate": 0.0002, "tokens_per_s": 12345.6, "peak_memory_bytes": 2147483648}
{"step": 10, "eval_loss": 2.25, "eval_accuracy": 0.75}
{"step": 20, "epoch": 1, "loss": 2, "grad_norm": 0.5, "learning_rate": 0.0001, "tokens_per_s": 12345.6, "peak_memory_bytes": 2147483648}
{"step": 20, "eval_loss": 2.5, "eval_accuracy": 0.5}
)";

History run_with(const std::string& config, const std::string& rows = kRows) {
  const TemporaryFolder folder;
  folder.write("config.yaml", config);
  folder.write("metrics.jsonl", rows);
  return read_history(folder.path());
}

int count_of(const std::string& part, const std::string& text) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(History, ARowThatIsStillBeingWrittenIsLeftOut) {
  const History run = run_with("lora_r: 8\n", std::string(kRows) + R"({"step": 30, "lo)");
  EXPECT_EQ(run.rows.size(), 5);
  EXPECT_EQ(run.option("lora_r"), "8");
  EXPECT_TRUE(std::isnan(run.series("grad_norm")[0].value));
}

TEST(History, ADamagedRowOrAnEmptyFolderIsRefusedByName) {
  EXPECT_THAT(test::refusal_of([] { run_with("", "{\"step\": 1}\n\n{\"loss\": 2}\n"); }),
              HasSubstr("metrics.jsonl:3"));
  const TemporaryFolder empty;
  EXPECT_THAT(test::refusal_of([&] { read_history(empty.path()); }), HasSubstr("no metrics.jsonl"));
}

TEST(Page, ItShowsEveryCurveTheOutcomeAndTheOptions) {
  const std::string html =
      page_html(std::vector{run_with("lora_target_modules: [q_proj, v_proj]\n")});
  for (const char* part : {"Loss by step", "Learning rate by step", "Gradient norm",
                           "Tokens per second", "Peak memory", "eval_accuracy by step",
                           "2.5000 at step 20, from 3.5000; lowest 2.2500 at step 10", "12,346",
                           "2.0 GiB", "<td>q_proj, v_proj</td>"}) {
    EXPECT_THAT(html, HasSubstr(part));
  }
  for (const char* part : {"Loss scale", "nan", "<script", "src=", "href=", "url("}) {
    EXPECT_THAT(html, Not(HasSubstr(part)));
  }
}

TEST(Page, ItLeadsWithTheSavedAdaptersScores) {
  History run = run_with("");
  run.saved_step = 10;
  const std::string html = page_html({&run, 1});
  EXPECT_THAT(html, HasSubstr("<th>adapter</th><td>of step 10</td></tr>\n<tr><th>eval_loss</th>"
                              "<td>2.2500, from 3.5000; last 2.5000 at step 20</td>"));
  EXPECT_THAT(html, HasSubstr("<td>0.7500, from 0.2500; last 0.5000 at step 20</td>"));
}

TEST(Page, AnObjectivesOwnFiguresAreDrawn) {
  const History run =
      run_with("objective: dpo\n", R"({"step": 1, "loss": 1, "rewards/margins": 2})");
  EXPECT_THAT(page_html({&run, 1}),
              testing::AllOf(HasSubstr("<td>dpo</td>"), HasSubstr("rewards/margins by step")));
}

TEST(Page, RunsAreOverlaidWithTheirDifferencesFirst) {
  const std::string html = page_html(
      std::vector{run_with("seed: 1\nlora_r: 8\n"), run_with("seed: 1\nlora_r: 64\nfp8: true\n")});
  EXPECT_EQ(count_of("line run1", html), count_of("line run0", html));
  EXPECT_GT(count_of("line run1", html), 5);
  EXPECT_THAT(html, HasSubstr("<th>fp8</th><td></td><td>true</td>"));
  EXPECT_LT(html.find("<th>lora_r</th><td>8</td><td>64</td>"), html.find("Options in common"));
  EXPECT_GT(html.find("<th>seed</th><td>1</td></tr>"), html.find("Options in common"));
}

TEST(Page, UsersTextStaysText) {
  History run =
      run_with("model_name_or_path: <b>&lt;\n<b>: 1\n", R"({"step": 1, "eval_\"><b>": 1})");
  run.name = "</title><b>";
  for (const std::string& html : {page_html(std::vector{run}), page_html(std::vector{run, run})}) {
    EXPECT_THAT(html, Not(HasSubstr("<b>")));
    EXPECT_THAT(html, HasSubstr("&#60;b&#62;&#38;lt;"));
    EXPECT_THAT(html, HasSubstr("aria-label=\"eval_&#34;&#62;&#60;b&#62; by step\""));
  }
}

// 300 steps of two groups. The reward rises, until most groups have no signal.
History run_with_rewards() {
  const TemporaryFolder folder;
  std::string metrics = R"({"step": 0, "eval_reward": 0.125})"
                        "\n";
  std::string completions;
  for (int step = 1; step <= 300; ++step) {
    metrics += Json{{"step", step},
                    {"reward", step <= 150 ? 0.25 : 0.75},
                    {"rewards/<i>/mean", 0.5},
                    {"groups/no_signal_ratio", step <= 150 ? 0.0 : 0.9},
                    {"completions/mean_length", 9},
                    {"completions/clipped_ratio", step <= 150 ? 0.9 : 0.1},
                    {"sampling/sampling_logp_difference/mean", 0.01}}
                   .dump() +
               "\n";
    for (int index = 0; index < 8; ++index) {
      const int advantage = index < 4 ? 0 : 2 * index - 11;
      completions += Json{{"step", step},
                          {"index", index / 4},
                          {"prompt", Json::array({Json{{"role", "user"}, {"content", "<b>?"}}})},
                          {"completion", fmt::format("</td><script>{}", index)},
                          {"reward", index == 4 ? Json() : Json(index)},
                          {"advantage", advantage}}
                         .dump() +
                     "\n";
    }
  }
  folder.write("config.yaml", "reward_command: [/home/me/judge, --key=abc]\n");
  folder.write("metrics.jsonl", metrics + R"({"step": 300, "eval_reward": 0.875})");
  folder.write("completions.jsonl", completions + R"({"step": 301, "ind)");
  return read_history(folder.path());
}

TEST(Page, ARunWithRewardsShowsWhyItLearnsOrNot) {
  const std::string html = page_html(std::vector{run_with_rewards()});
  for (const char* part :
       {"<th>eval_reward</th><td>0.8750 at step 300, from 0.1250</td>",
        "<th>reward</th><td>0.7500, from 0.2500</td>", "Reward <small>validation is dashed",
        "Reward: &#60;i&#62; by step", "Share of groups with no signal by step",
        "Tokens in a completion by step", "Share of completions cut short by step",
        "gap in log-probability, per token by step", "In 90% of the groups"}) {
    EXPECT_THAT(html, HasSubstr(part));
  }
  EXPECT_EQ(count_of("<li>", html), 1);
}

TEST(Page, CompletionsOfTheStartTheMiddleAndTheEndAreShownAsText) {
  const History run = run_with_rewards();
  ASSERT_EQ(run.samples.size(), 3);
  EXPECT_NEAR(run.samples[1].step, 150, 10);
  const std::string html = page_html({&run, 1});
  EXPECT_THAT(html, HasSubstr("<h3>Step 1, row 1</h3><p class=\"prompt\">user: &#60;b&#62;?</p>"));
  EXPECT_THAT(html, HasSubstr("<h3>Step 300, row 1</h3>"));
  EXPECT_THAT(html, HasSubstr("<tbody>\n<tr><td>7.0000</td><td>3.0000</td><td>&#60;/td&#62;"));
  EXPECT_THAT(html, HasSubstr("<td>none</td>"));
  for (const char* tag : {"<script", "<b>", "<i>"}) EXPECT_THAT(html, Not(HasSubstr(tag)));
}

TEST(Page, ARunWithNoRowsYetHasOne) {
  EXPECT_THAT(page_html(std::vector{run_with("seed: 1\n", "")}), HasSubstr("none logged yet"));
}

TEST(Chart, ALongLineStaysSmallAndKeepsItsSpikeAndItsGap) {
  Line line;
  for (int step = 1; step <= 100000; ++step) line.points.push_back({static_cast<double>(step), 1});
  line.points[49999].value = 10;
  line.points[70000].value = NAN;
  const std::string svg = chart_svg("loss", {line}, true);
  EXPECT_LT(svg.size(), 16000);
  EXPECT_THAT(svg, HasSubstr("L260.0 10.0"));  // the middle of the top edge
  EXPECT_EQ(count_of("h0", svg), 2);
}

TEST(Chart, FlatTinyAndHugeValuesGetFiniteAxes) {
  for (const double value : {0.0, 1e-300, -3.0, 1e99}) {
    const std::string svg = chart_svg("x", {{.points = {{0, value}, {0, 1e308}}}}, false);
    EXPECT_THAT(svg, HasSubstr("<circle")) << value;
    EXPECT_THAT(svg, Not(testing::AnyOf(HasSubstr("nan"), HasSubstr("inf")))) << value;
  }
  EXPECT_EQ(chart_svg("x", {{.points = {{1, NAN}}}}, false), "");
}

TEST(ModelCard, ItReportsTheSavedStepAndNamesNoDataFolder) {
  const PeftAdapter adapter{.config = {.modules_to_save = {"score"}},
                            .info = AdapterInfo{.model_name_or_path = "org/base",
                                                .model_revision = "abc",
                                                .task = "sequence_classification",
                                                .quantization = "nf4",
                                                .num_labels = 2,
                                                .class_names = {"no", "yes"}}};
  const History run = run_with("train_file: /home/me/reviews.csv\nlora_r: 8\n");
  const std::string card = model_card(adapter, run, 10);
  EXPECT_THAT(card, testing::StartsWith("---\nbase_model: \"org/base\"\nlibrary_name: peft\n"));
  for (const char* part :
       {"AutoModelForSequenceClassification.from_pretrained(\n    \"org/base\", revision=\"abc\",",
        R"(id2label={0: "no", 1: "yes"})", R"(label2id={"no": 0, "yes": 1})",
        R"(llm_int8_skip_modules=["score"])",
        R"(AutoTokenizer.from_pretrained("org/base", revision="abc"))",
        "- `eval_loss`: 2.2500, from 3.5000 before training\n", "- train_file: `reviews.csv`\n",
        "- lora_r: `8`\n", R"(bnb_4bit_quant_type="nf4")"}) {
    EXPECT_THAT(card, HasSubstr(part));
  }
  EXPECT_THAT(card, Not(HasSubstr("/home")));
  EXPECT_THAT(model_card(adapter, run, 15), HasSubstr("not evaluated"));
}

TEST(ModelCard, ARewardModelsNamesItsObjectiveAndPoolsAsInTraining) {
  const PeftAdapter adapter{.info = AdapterInfo{.model_name_or_path = "org/base", .num_labels = 1}};
  PeftAdapter reward = adapter;
  reward.info->objective = "reward";
  EXPECT_THAT(
      model_card(reward, {}, 1),
      testing::AllOf(HasSubstr("- objective: `reward`"),
                     HasSubstr("config.get_text_config().pad_token_id = tokenizer.pad_token_id")));
  EXPECT_THAT(model_card(adapter, {}, 1), Not(HasSubstr("pad_token_id")));
}

TEST(ModelCard, UsersTextStaysText) {
  const PeftAdapter adapter{.info = AdapterInfo{.model_name_or_path = "/models/a\"b\n```",
                                                .class_names = {"`<b>`", "x\n# y"}}};
  const std::string card = model_card(adapter, {}, 1);
  EXPECT_THAT(card, Not(HasSubstr("base_model:")));
  EXPECT_THAT(card, HasSubstr("# A LoRA adapter for ```` a\"b ``` ````\n"));
  EXPECT_THAT(card, HasSubstr(R"(from_pretrained("/models/a\"b\n```"))"));
  EXPECT_THAT(card, HasSubstr("- class_names: `` `<b>`, x # y ``\n"));
}

// See scripts/reference/event_file.py.
using trackers::EventFile;
using trackers::remove_event_files;

TEST(EventFile, ItHasTheBytesThatTensorBoardWouldWrite) {
  const TemporaryFolder folder;
  EventFile events(folder.path(), 200, [] { return 1700000000.5; });
  events.append({{"step", 300}, {"epoch", 1.5}, {"loss", 2.25}, {"learning_rate", 2e-4}});
  events.append({{"step", 300}, {"epoch", 1.5}, {"eval_loss", 2.5}});
  EXPECT_EQ(read_file(folder / "tensorboard/events.out.tfevents.1700000000.500000.shardtune"),
            read_file(test::source_path("tests/fixtures/report/resumed.tfevents")));
}

TEST(EventFile, AFreshStartRemovesOursAlone) {
  const TemporaryFolder folder;
  remove_event_files(folder.path());
  const EventFile events(folder.path(), 0);
  const Path other = folder.write("tensorboard/events.out.tfevents.1.host", "");
  remove_event_files(folder.path());
  EXPECT_THAT(std::vector<Path>(std::filesystem::directory_iterator(folder / "tensorboard"), {}),
              testing::ElementsAre(other));
}

}  // namespace
}  // namespace shardtune::report
