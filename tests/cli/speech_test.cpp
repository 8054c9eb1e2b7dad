// Transcribing: clips as input, long recordings, token suppression and normalized error rates.

#include <numeric>

#include "cli/program.h"
#include "support/sound.h"

namespace shardtune::test {
namespace {

class Transcribe : public Program {
 protected:
  Transcribe() {
    std::filesystem::copy(source_path("tests/fixtures/models/whisper_30s"), path("whisper"));
    write("clips/a.wav", wav_of({{440, 1}}));
    write("clips/deeper/b.WAV", wav_of({{3000, 2}}));
  }

  static std::string with_model(const std::string& line) {
    return line + " --model_name_or_path whisper --language en --quantization none";
  }
  Result predict(const std::string& input, const std::string& flags = "", int ranks = 1) const {
    return succeed(with_model("predict --max_new_tokens 10 --input_file " + input + flags), ranks);
  }
  static Words texts(const Result& result) { return column_of<std::string>(result, "prediction"); }
  static Words names(const Result& result) { return column_of<std::string>(result, "file_name"); }
};

TEST_F(Transcribe, AFileAFolderAGlobAndAListingGiveTheSameNamedAnswers) {
  write("clips/a.txt", "a transcript beside its clip");
  const Result folder = predict("clips");
  EXPECT_THAT(names(folder), ElementsAre("clips/a.wav", "clips/deeper/b.WAV"));
  EXPECT_THAT(folder.errors, HasSubstr("clips/a.txt"));
  EXPECT_THAT(texts(predict("clips/a.wav")), ElementsAre(texts(folder).at(0)));
  EXPECT_THAT(names(predict("clips/*/*.WAV")), ElementsAre("clips/deeper/b.WAV"));

  write("clips/metadata.csv", "file_name\ndeeper/b.WAV\n");
  const Result listed = predict("clips/metadata.csv");
  EXPECT_THAT(names(listed), ElementsAre("deeper/b.WAV"));
  EXPECT_THAT(texts(listed), ElementsAre(texts(folder).at(1)));
  std::filesystem::remove(path("clips/a.txt"));
  EXPECT_EQ(predict("clips").output, listed.output);
}

TEST_F(Transcribe, ClipsThatCannotBeUsedAreRefusedByName) {
  write("clips/broken.wav", "RIFF");
  EXPECT_THAT(refusal(with_model("predict --input_file clips")),
              HasSubstr("clips/broken.wav: cannot read the clip"));
  EXPECT_THAT(column_of<int64_t>(predict("clips", " --skip_bad_rows"), "index"), ElementsAre(0, 2));
  write("memo.m4a", std::string("\0\0\0 ftypM4A ", 12) + std::string(100, 'x'));
  EXPECT_THAT(refusal(with_model("predict --input_file memo.m4a")), HasSubstr("convert it to WAV"));
  write("clips/metadata.csv", "file_name\na.wav\n");
  EXPECT_THAT(refusal(with_model("predict --input_file clips/*.*")), HasSubstr("both clips and"));
  EXPECT_THAT(refusal(with_model("eval --validation_file clips/a.wav")), HasSubstr("it is a clip"));
  EXPECT_THAT(refusal("predict --model_name_or_path models/llama --input_file clips/a.wav"),
              HasSubstr("with a speech model"));
}

TEST_F(Transcribe, ALongRecordingIsOneLineOfItsPartsInOrderOnAnyRanks) {
  write("low.wav", wav_of({{300, 24}, {0, 0.2}}));
  write("high.wav", wav_of({{0, 0.2}, {3000, 20}}));
  write("rows.csv", "file_name,text\nlow.wav,the fox\nhigh.wav,a dog\n");
  train("run", with_model("--train_file rows.csv --lora_r 16 --learning_rate 0.02 --max_steps 80 "
                          "--modules_to_save proj_out --lora_dropout 0"));
  write("clips/a.wav", wav_of({{300, 24}, {0, 0.4}, {3000, 20}}));
  write("clips/deeper/b.WAV", read_file(path("high.wav")));
  const std::string line = "predict --adapter_name_or_path run --input_file clips";
  const Result alone = succeed(line);
  EXPECT_THAT(texts(alone), ElementsAre("the fox a dog", "a dog"));
  EXPECT_EQ(succeed(line + " --per_device_eval_batch_size 1", 2).output, alone.output);

  write("whisper/normalizer.json", R"({"foxe": "fox"})");
  write("written.csv", "file_name,text\nlow.wav,The foxe!\nhigh.wav,A (small) cat.\n");
  const Result scores = succeed("eval --adapter_name_or_path run --validation_file written.csv");
  EXPECT_EQ(scores.figure("eval_wer"), 1);
  EXPECT_EQ(scores.figure("eval_normalized_wer"), 0.25);
}

TEST_F(Transcribe, TokensAreSuppressedAsInTransformersUnlessThatIsTurnedOff) {
  const auto expected = JsonObject::read(source_path("tests/fixtures/text/transcripts.json"))
                            .get<JsonObject>("suppression");
  write_json(path("whisper/generation_config.json"), expected.get<Json>("settings"));
  const Result alone = predict("clips", " --dtype fp32");
  EXPECT_EQ(texts(alone).at(0), expected.get<std::string>("suppressed"));
  EXPECT_EQ(predict("clips", " --dtype fp32 --sharding full", 3).output, alone.output);
  EXPECT_THAT(texts(predict("clips/a.wav", " --dtype fp32 --suppress_tokens false")),
              ElementsAre(expected.get<std::string>("free")));
}

TEST_F(Transcribe, SuppressionLeavesTheLossAloneAndIsPointedOutWhereItMeetsALabel) {
  write("rows.csv", "file_name,text\nclips/a.wav,é\n");
  const std::string eval = with_model("eval --validation_file rows.csv --max_new_tokens 2");
  const Result before = succeed(eval);
  EXPECT_THAT(before.errors, HasSubstr("normalizer.json is missing"));
  std::vector<int64_t> all_text(294);
  std::iota(all_text.begin(), all_text.end(), 7);
  write_json(path("whisper/generation_config.json"), {{"suppress_tokens", all_text}});
  const Result after = succeed(eval);
  EXPECT_NEAR(after.figure("eval_loss"), before.figure("eval_loss"), exactly());
  EXPECT_THAT(after.errors, HasSubstr("set suppress_tokens: false"));

  train("run", with_model("--train_file rows.csv --max_steps 1 --suppress_tokens false"));
  succeed("merge --adapter_name_or_path run --to merged");
  EXPECT_FALSE(JsonObject::read(path("merged/generation_config.json")).has("suppress_tokens"));
}

}  // namespace
}  // namespace shardtune::test
