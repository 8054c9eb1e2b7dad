// File formats, and files as people save them.

#include <iconv.h>
#include <zlib.h>

#include "core/json.h"
#include "core/random.h"
#include "data/fixture.h"
#include "data/readers/formats.h"
#include "text/tokenizer.h"

namespace shardtune::data {
namespace {

using Files = DataTest;

const std::string kLines = R"({"prompt": "Café, “please”", "completion": "say \"hi\"\nand go"})"
                           "\n"
                           R"({"prompt": "b", "completion": "12"})"
                           "\n";
const std::string kArray =
    "[\n  {\n    \"prompt\": \"Café, “please”\",\n    \"completion\": \"say \\\"hi\\\"\\nand go\"\n"
    "  },\n  {\"prompt\": \"b\", \"completion\": 12}\n]\n";
const std::string kTable =
    "prompt,completion\n\"Café, “please”\",\"say \"\"hi\"\"\nand go\"\nb,12\n";
const std::vector<std::string> kShown = {"<s>Café, “please”⟦say \"hi\"\nand go</s>⟧",
                                         "<s>b⟦12</s>⟧"};

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

std::string converted(std::string text, const char* encoding) {
  std::string result(4 * text.size(), '\0');
  char* from = text.data();
  char* to = result.data();
  size_t from_left = text.size();
  size_t to_left = result.size();
  iconv_t converter = iconv_open(encoding, "UTF-8");
  iconv(converter, &from, &from_left, &to, &to_left);
  iconv_close(converter);
  return result.substr(0, result.size() - to_left);
}

std::string gzipped(const test::TemporaryFolder& folder, const std::string& text) {
  gzFile file = gzopen((folder / "packed").c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return read_file(folder / "packed");
}

std::vector<std::string> ways_to_save(const test::TemporaryFolder& folder,
                                      const std::string& text) {
  const std::string marked = "\ufeff" + text;
  return {text,
          marked,
          replaced(text, '\n', "\r\n"),
          replaced(marked, '\n', "\r\n"),
          replaced(text, '\n', "\r"),
          text.substr(0, text.size() - 1),
          "\n" + text + "\n  \n\n",
          converted(marked, "UTF-16LE"),
          converted(marked, "UTF-16BE"),
          converted(marked, "UTF-32LE"),
          converted(text, "UTF-16LE"),
          converted(text, "WINDOWS-1252"),
          gzipped(folder, text)};
}

TEST_F(Files, EncodingsLineEndsAndGzipDoNotChangeTheTokens) {
  for (const auto& [name, text] :
       {std::pair{"a.jsonl", kLines}, {"a.json", kArray}, {"a.csv", kTable}}) {
    int way = 0;
    for (const std::string& saved : ways_to_save(folder, text)) {
      EXPECT_EQ(shown(name, saved), kShown) << name << ", way " << way++;
    }
  }
  use_model("esm", "sequence_classification");
  settings.label_pattern = R"( (\w+)$)";
  for (const std::string& saved :
       ways_to_save(folder, ">p1 in\nMK\nla*\n\n;note\n>p2 out\nG V\n")) {
    const Dataset dataset = load("a.fasta", saved);
    EXPECT_EQ(dataset.fingerprint(),
              load("a.csv", "sequence,label\nMKLA,in\nGV,out\n").fingerprint());
    EXPECT_EQ(dataset[1].id, "\"p2\"");
  }
}

TEST_F(Files, JsonIsKnownByItsContentsAndNotItsName) {
  const std::string indented = replaced(replaced(kLines, '{', "{\n "), '}', "\n}");
  for (const char* name : {"a.json", "a.jsonl", "A.JSON", "a.txt", "a"}) {
    for (const std::string& text : {kLines, kArray, indented}) EXPECT_EQ(shown(name, text), kShown);
  }
}

TEST_F(Files, TablesMayHaveTitlesOtherSeparatorsAndUntidyHeaders) {
  const std::string cell = "\"say \"\"hi\"\"\nand go\"";
  for (const std::string& table :
       {"prompt;completion\nCafé, “please”;" + cell + "\n;\nb;12\n",
        "sep=;\nprompt;completion\nCafé, “please”;" + cell + "\nb;12\n",
        "Export, May\n\n Prompt \tCOMPLETION\tn\nCafé, “please”\t" + cell + "\t1\nb\t12\t\n",
        "completion, prompt\n" + cell + ", \"Café, “please”\"\n12, b\n",
        "prompt,completion,\n\"Café, “please”\"," + cell + ",\nb,12,\n"}) {
    EXPECT_EQ(shown("a.csv", table), kShown) << table;
  }
  EXPECT_THAT(shown("a.txt", "prompt\tcompletion\n\"Go\" he said\t5\"\n"),
              ElementsAre("<s>\"Go\" he said⟦5\"</s>⟧"));
}

TEST_F(Files, SpacesThatAHeaderTakesFromItsRowsAreNamed) {
  const std::string rows = "It is, Lima\nIt is, \" Rome\"\n";
  const Dataset spaced = load("a.csv", "prompt, completion\n" + rows);
  EXPECT_THAT(shown(spaced), ElementsAre("<s>It is⟦Lima</s>⟧", "<s>It is⟦ Rome</s>⟧"));
  EXPECT_THAT(spaced.findings().warnings, ElementsAre(HasSubstr("one is dropped after each")));
  const Dataset tight = load("a.csv", "prompt,completion\nIt is, Lima\n");
  EXPECT_THAT(shown(tight), ElementsAre("<s>It is⟦ Lima</s>⟧"));
  EXPECT_THAT(tight.findings().warnings, testing::IsEmpty());
}

TEST_F(Files, TableRowsNeverMergeOrSplitSilently) {
  const std::string top = "prompt,completion\n\"two\nlines\",a\n";
  EXPECT_THAT(refusal("a.csv", top + "\"open,b\nc,d\n"), HasSubstr("a.csv, line 4: a quote opens"));
  EXPECT_THAT(refusal("a.csv", top + "\"open,b\n\"c\",d\n"),
              HasSubstr("line 4: a quoted field is not"));
  EXPECT_THAT(refusal("a.csv", top + "b,c,d\n"),
              HasSubstr("line 4: it has 3 fields but the header has 2"));
  EXPECT_THAT(refusal("a.csv", top + "b\nc,d\n"), HasSubstr("line 4: it has 1 fields"));
  EXPECT_THAT(refusal("a.csv", top + top), HasSubstr("line 4: it repeats the header"));
  EXPECT_THAT(refusal("a.csv", "text,TEXT \n"), HasSubstr("it has no rows"));
  EXPECT_THAT(refusal("a.csv", "text,text\na,b\n"), HasSubstr("two columns are named `text`"));
  settings.skip_bad_rows = true;
  const Dataset dataset = load("a.csv", top + "\"open,b\nc,d\n");
  EXPECT_EQ(dataset.findings().skipped_rows, 1);
  EXPECT_EQ(shown(dataset).back(), "<s>c⟦d</s>⟧");
}

TEST(Tables, AnyCellsSurviveBeingWrittenAndReadInAnyBlocks) {
  const std::vector<std::string> pieces = {"a", "\"", ",", "\n", " ", ";", "\t", "\"\"", "7"};
  for (uint64_t seed = 0; seed < 200; ++seed) {
    uint64_t draws = 0;
    const auto below = [&](uint64_t limit) { return random_bits(seed, draws++) % limit; };
    std::vector<std::string> cells(2 * (1 + below(6)), "x");
    std::string table = "text,label\n";
    for (size_t i = 0; i < cells.size(); ++i) {
      for (uint64_t n = below(6); n > 0; --n)
        cells[i].insert(below(2), pieces[below(pieces.size())]);
      table += '"' + replaced(cells[i], '"', "\"\"") + (i % 2 == 0 ? "\"," : "\"\r\n");
    }
    size_t at = 0;
    const auto blocks = [&] {
      std::string block = table.substr(at, 1 + below(7));
      at += block.size();
      return block;
    };
    const auto reader = read_csv(TextInput("a.csv", blocks, {}), {"text"});
    std::vector<std::string> read;
    for (Row row; reader->next(row); row = {}) {
      row.finish();
      for (const Cell& cell : row.cells) read.push_back(cell.text);
    }
    ASSERT_EQ(read, cells) << table;
  }
}

TEST_F(Files, RowsThatCrossReadBlocksAreWhole) {
  const std::string filler = repeat("é\"\"\n", 30'000);
  const std::string table = "text,other\n" + repeat("é,\"" + filler + "\"\n", 20);
  const std::string array =
      "[" + repeat(R"({"text":"é","other":)" + Json(filler).dump() + "},", 19) + R"({"text":"é"}])";
  for (const std::string& text :
       {table, replaced(table, '\n', "\r\n"), converted(table, "UTF-16LE")}) {
    EXPECT_EQ(shown("a.csv", text), std::vector<std::string>(20, "<s>⟦é</s>⟧"));
  }
  EXPECT_EQ(shown("a.json", array), std::vector<std::string>(20, "<s>⟦é</s>⟧"));
}

TEST_F(Files, BrokenJsonIsRefusedByLine) {
  const std::string good = "{\"text\": \"a\"}\n";
  for (const char* row : {R"({"text": "a})", R"({"text" "a"})", R"({"text": "a"} x)", "[1]",
                          "hello", R"({"text": "\ud83d"})", "{\"text\": \"\xff\xfe\"}"}) {
    EXPECT_THAT(refusal("a.jsonl", good + "\n" + row + "\n" + good),
                HasSubstr("a.jsonl, line 3: "));
  }
  EXPECT_THAT(refusal("a.jsonl", "{\"text\": \"a\n" + good), HasSubstr("line 1: broken JSON"));
  EXPECT_THAT(refusal("a.json", "[" + good + good + "]"), HasSubstr("line 2: broken JSON"));
  EXPECT_THAT(refusal("a.json", "[" + good + ","), HasSubstr("ends inside its JSON array"));
  EXPECT_THAT(refusal("a.json", "[" + good + ",{\"text\":"), HasSubstr("line 2: broken JSON"));
  EXPECT_THAT(refusal("a.json", "[" + good + "]\n[]"), HasSubstr("line 3: text follows"));
  for (const char* empty : {"", "[]", " \n"})
    EXPECT_THAT(refusal("a.json", empty), HasSubstr("no rows"));
}

TEST_F(Files, AnUnusedColumnMayHoldAnything) {
  std::string rows;
  for (const char* value :
       {"1", "\"a\"", "[1, {}]", "null", "NaN", "-Infinity", "123456789012345678901234"}) {
    rows += fmt::format("{{\"meta\": {}, \"text\": \"NaN\"}}\n", value);
  }
  EXPECT_EQ(shown("a.jsonl", rows), std::vector<std::string>(7, "<s>⟦NaN</s>⟧"));
  EXPECT_THAT(refusal("a.jsonl", rows + R"({"text": ["a"]})"),
              HasSubstr("a.jsonl, line 8: `text` must be text but is a list"));
}

TEST_F(Files, OtherEncodingsAreRefusedAndNotGuessed) {
  EXPECT_THAT(load("a.csv", "text\ncaf\xe9 noir\n").findings().warnings,
              ElementsAre(HasSubstr("read as Windows-1252")));
  EXPECT_THAT(refusal("a.csv", converted("text\nпривет мир\n", "CP1251")),
              HasSubstr("line 2: its bytes are not valid UTF-8"));
  EXPECT_THAT(refusal("a.csv", "text\ncafé\ncaf\xe9 noir\n"), HasSubstr("line 3: its bytes"));
  EXPECT_THAT(refusal("a.csv", converted("\ufefftext\na\n", "UTF-16LE") + "x"),
              HasSubstr("line 3: the text is not valid UTF-16LE"));
  EXPECT_THAT(refusal("a.txt", repeat("é and more\n", 20'000) + "\xff\n"),
              HasSubstr("line 20001: its bytes"));
  EXPECT_THAT(refusal("a.xlsx", "PK\x03\x04"), HasSubstr("save the sheet as CSV"));
  EXPECT_THAT(refusal("a.bin", "some words"), HasSubstr("cannot tell its format"));
  const std::string packed = gzipped(folder, kLines);
  EXPECT_THAT(refusal("a.jsonl.gz", packed.substr(0, packed.size() - 6)), HasSubstr("cut short"));
}

TEST_F(Files, ANamedEncodingIsConvertedWithoutAGuess) {
  const auto read = [](const std::string& bytes, const std::string& encoding) {
    TextInput input("a.txt", memory_bytes(bytes), {}, encoding);
    return std::string(input.peek(kKiB));
  };
  for (const auto& [text, encoding] : {std::pair{"привет мир\n", "cp1251"},
                                       {"今日は\n", "shift_jis"},
                                       {"Việt Nam", "cp1258"},
                                       {"Ã© café", "windows-1252"}}) {
    EXPECT_EQ(read(converted(text, encoding), encoding), text);
  }
  EXPECT_EQ(read("\ufeffпривет", "cp1251"), "привет");
  EXPECT_THAT(test::refusal_of([&] { read("a\nb\xff", "ascii"); }),
              HasSubstr("line 2: the text is not valid ASCII; correct `encoding`"));
  EXPECT_THAT(test::refusal_of([&] { read("a", "klingon"); }), HasSubstr("no `encoding` named"));
  EXPECT_THAT(refusal("a.csv", converted("text\nпривет мир\n", "CP1251")),
              HasSubstr("set `encoding`"));
}

TEST_F(Files, RowsBeyondTheLimitsAreRefused) {
  const auto nested = [](int levels) {
    return R"({"text": "a", "x": )" + repeat("[", levels - 1) + "1" + repeat("]", levels - 1) + "}";
  };
  EXPECT_EQ(load("a.jsonl", nested(kMaxNesting)).size(), 1);
  EXPECT_THAT(refusal("a.jsonl", nested(kMaxNesting + 1)), HasSubstr("limit of 64 levels"));
  EXPECT_THAT(refusal("a.jsonl", nested(100'000)), HasSubstr("limit of 64 levels"));
  const std::string huge(kMaxRowBytes + 3 * kMiB, 'a');
  EXPECT_THAT(refusal("a.json", "[{\"text\":\"" + huge + "\"}]"), HasSubstr("limit of 16.0 MiB"));
  settings.skip_bad_rows = true;
  EXPECT_THAT(shown("a.csv", "text\n" + huge + "\nb\n"), ElementsAre("<s>⟦b</s>⟧"));
  for (const int64_t bytes : {kMaxRowBytes + 10, 2 * kMaxRowBytes}) {
    const std::string lines = repeat(std::string(99, 'a') + "\n", bytes / 100 + 1);
    EXPECT_THAT(refusal("a.csv", "text\na\n\"" + lines + "\"\nb\n"),
                HasSubstr("a.csv, line 3: the row is over the limit of 16.0 MiB"));
  }
}

TEST_F(Files, ATableWithNoHeaderIsRefusedForThat) {
  for (const char* rows : {"Late again\tsad\nOn time\tglad\nLost\tsad\n", "MKV\t0.5\nMKL\t1\n",
                           "Why is the sky blue?\tScattering\n"}) {
    EXPECT_THAT(refusal("a.tsv", rows), HasSubstr("a.tsv: it seems to have no header"));
  }
  EXPECT_THAT(refusal("a.tsv", "review\tmood\nLate\tsad\n"), HasSubstr("dataset_text_field"));
  settings.dataset_text_field = "What did you think of it?";
  EXPECT_EQ(load("a.tsv", "What did you think of it?\t2024\nLate\t1\n").size(), 1);
}

TEST_F(Files, AFolderThatMixesSplitsIsRefused) {
  const auto load_folder = [&](const std::vector<std::string>& names, const char* glob = "") {
    std::filesystem::remove_all(folder / "test-data");
    for (const std::string& name : names) folder.write("test-data/" + name, R"({"text": "a"})");
    return load_source({(folder / "test-data").string() + glob}).size();
  };
  for (const auto& [train, held_out] :
       {std::pair("train.jsonl", "test.jsonl"),
        {"data/train-00000-of-00001.json", "data/validation-0.json"},
        {"train/rows.jsonl", "dev/rows.jsonl"}}) {
    const std::vector<std::string> names = {train, held_out};
    EXPECT_THAT(refusal_of([&] { load_folder(names); }),
                AllOf(HasSubstr("more than one split"), HasSubstr(held_out)));
    EXPECT_EQ(load_folder(names, "/*"), 2);
  }
  EXPECT_EQ(load_folder({"test-0.jsonl", "test-1.jsonl", "dataset_info.json"}), 2);
  EXPECT_EQ(load_folder({"train.jsonl", "contest.jsonl"}), 2);
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(load_folder({"rows.jsonl", "test.jsonl"}), 2);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              HasSubstr("test.jsonl is named like held-out"));
}

TEST_F(Files, FoldersAndGlobsAreReadInNameOrder) {
  folder.write("rows/b.csv", "text\nb\n");
  folder.write("rows/a.jsonl.gz", gzipped(folder, R"({"text": "a"})"));
  folder.write("rows/more/c.txt", "c");
  folder.write("rows/README.md", "not data");
  folder.write("rows/.hidden/d.txt", "not data");
  EXPECT_THAT(shown(load_source({folder / "rows"})),
              ElementsAre("<s>⟦a</s>⟧", "<s>⟦b</s>⟧", "<s>⟦c</s>⟧"));
  EXPECT_EQ(load_source({folder / "rows/[ab].*"}).size(), 2);
  EXPECT_EQ(load("odd [1].csv", "text\nb\n").size(), 1);
  EXPECT_THAT(refusal_of([&] { load_source({folder / "*.fa"}); }), HasSubstr("*.fa: no such file"));
}

void expect_pieces_of_one_document(const Dataset& pieces, const std::string& text,
                                   const Request& request) {
  const Settings& settings = request.settings;
  const Tokenizer tokenizer = Tokenizer::open(request.tokenizer_folder);
  Ids expected = tokenizer.encode(text, Specials::With);
  expected.push_back(tokenizer.eos_id().value_or(-1));
  Ids joined;
  for (int64_t i = 0; i < pieces.size(); ++i) {
    const Example piece = pieces[i];
    ASSERT_EQ(piece.labels, piece.ids);
    if (i + 2 < pieces.size()) {
      ASSERT_EQ(std::ssize(piece.ids), settings.max_length);
    }
    joined.insert(joined.end(), piece.ids.begin(), piece.ids.end());
  }
  EXPECT_TRUE(joined == expected);
}

TEST_F(Files, PlainTextIsOneDocumentInPieces) {
  settings.max_length = 500;
  for (const std::string& text :
       {repeat("The river,  the sea.\n\n", 15'000), repeat("東京は広い。\n", 15'000)}) {
    expect_pieces_of_one_document(load("a.txt", text), text, request);
  }
  settings.max_length = 4;
  EXPECT_THAT(shown("a.txt", "123"), ElementsAre("<s>⟦12⟧", "3⟦</s>⟧"));
}

TEST_F(Files, PassagesOfADocumentGetNoExtraSentencePieceSpace) {
  SKIP_WITHOUT_SHARED_DATA();
  request.tokenizer_folder = test::shared_data_path("tokenizers/mistral");
  request.vocabulary = 32000;
  const Path path = test::shared_data_path("reviews/shakespeare.txt");
  expect_pieces_of_one_document(load_source({path}), read_file(path), request);
}

#ifdef SHARDTUNE_HAS_PARQUET
TEST_F(Files, ParquetRowsOfEveryShapeAreRead) {
  const std::string bytes = read_file(test::source_path("tests/fixtures/data/rows.parquet"));
  const Dataset twin = load("a.jsonl", R"({"text": "one"}
{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Say \"é\"\n"}]}
{"input_ids": [5, 6, 7]})");
  EXPECT_EQ(load("a.parquet", bytes).fingerprint(), twin.fingerprint());
  EXPECT_EQ(load("a.parquet.gz", gzipped(folder, bytes))[2].id, "3");
  EXPECT_THAT(refusal("a.parquet", bytes.substr(0, 900)), HasSubstr("cannot read it as Parquet"));
  task = "sequence_classification";
  EXPECT_THAT(refusal("a.parquet", bytes), HasSubstr("a.parquet, row 2: `text` is null"));
}

TEST_F(Files, ParquetsPaddingMapsAndJsonGiveTheTokensOfJsonLines) {
  settings.chat_template =
      "{{ town }}{{ height }}{% for m in messages %}{{ m.content }}"
      "{{ m.tool_calls | tojson if m.tool_calls }}</s>{% endfor %}";
  const auto examples_in = [&](const std::string& name) {
    return shown(load_source({test::source_path("tests/fixtures/data/" + name)}));
  };
  EXPECT_THAT(examples_in("calls.jsonl")[0],
              AllOf(HasSubstr("BergenWell?"), HasSubstr(R"("arguments": {"town": "Bergen"})")));
  EXPECT_EQ(examples_in("calls.parquet"), examples_in("calls.jsonl"));
  EXPECT_EQ(examples_in("typed_calls.parquet"), examples_in("calls.jsonl"));
}
#else
TEST_F(Files, ParquetWithoutArrowIsRefusedWithTheFix) {
  EXPECT_THAT(refusal("a.parquet", "PAR1"), HasSubstr("needs the optional Arrow module"));
}
#endif

}  // namespace
}  // namespace shardtune::data
