#include "cli/program.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>

#include "core/random.h"
#include "core/text.h"
#include "io/checkpoint/checkpoint.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

std::string setting(const char* variable, const std::string& fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : fallback;
}

Words split(const std::string& text, char separator) {
  Words pieces;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) {
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

}  // namespace

std::vector<JsonObject> lines_in(const std::string& text) {
  std::vector<JsonObject> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);)
    lines.push_back(JsonObject::parse(line, "a line"));
  return lines;
}

bool on_gpu() { return setting("SHARDTUNE_TEST_DEVICE", "cpu") == "cuda"; }

double exactly() { return on_gpu() ? kReordered : 0; }

double distance(const Figures& a, const Figures& b) {
  if (a.empty() || a.size() != b.size()) return INFINITY;
  double largest = 1e-30;
  double gap = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i] - b[i])) return INFINITY;
    largest = std::max(largest, std::abs(b[i]));
    gap = std::max(gap, std::abs(a[i] - b[i]));
  }
  return gap / largest;
}

double distance(const PeftAdapter& a, const PeftAdapter& b) {
  if (a.tensors.empty() || a.tensors.size() != b.tensors.size()) return INFINITY;
  double gap = 0;
  for (const NamedTensor& tensor : a.tensors) {
    const NamedTensor* other = find_tensor(b.tensors, tensor.name);
    if (other == nullptr || other->shape != tensor.shape) return INFINITY;
    const std::vector<float> x = tensor.floats();
    const std::vector<float> y = other->floats();
    gap = std::max(gap, distance(Figures(x.begin(), x.end()), Figures(y.begin(), y.end())));
  }
  return gap;
}

std::string token_rows(const std::vector<int>& lengths, int seed) {
  std::string rows;
  uint64_t drawn = 0;
  for (const int length : lengths) {
    Words ids(length);
    for (std::string& id : ids) id = std::to_string(4 + random_bits(seed, drawn++) % 25);
    rows += fmt::format("{{\"input_ids\": [{0}], \"labels\": [{0}]}}\n", join(ids));
  }
  return rows;
}

Program::Program() {
  fs::create_directory_symlink(source_path("tests/fixtures/models"), path("models"));
  write("train.jsonl", token_rows({9, 3, 60, 12, 2, 31, 7, 5, 44, 18, 4}));
  write("validation.jsonl", token_rows({6, 40, 2, 13, 9, 25, 3}, 1));
  // Adam magnifies rounding in tiny gradients, unless its epsilon is large.
  write("run.yaml",
        "model_name_or_path: models/llama\ntrain_file: train.jsonl\nlora_r: 4\n"
        "learning_rate: 0.003\nadam_epsilon: 0.0001\nlogging_steps: 1\n");
}

Words Program::command(const std::string& line, int ranks) const {
  const Path beside = fs::read_symlink("/proc/self/exe").parent_path() / "shardtune";
  Words words = split(line, ' ');
  if (words.size() > 1) {
    // A test's own flags come later, and so win.
    words.insert(words.begin() + 1, {"--device", on_gpu() ? "cuda" : "cpu", "--dtype", "fp32"});
    if (words[5].ends_with(".yaml"))
      std::rotate(words.begin() + 1, words.begin() + 5, words.begin() + 6);
  }
  Words start = {"SHARDTUNE_CACHE=" + path("cache").string(),
                 "HF_HUB_CACHE=" + path("hub").string(),
                 "HF_HUB_OFFLINE=1",
                 "env",
                 "-C",
                 folder_.path()};
  // A plan that names its device is for the usual card, whichever this machine has.
  if (line.starts_with("plan ") && line.find("--device ") != std::string::npos)
    start.insert(start.begin(), "CUDA_VISIBLE_DEVICES=");
  if (ranks > 1) start = start + mpirun(ranks);
  if (ranks > 1 && on_gpu()) {
    start = start +
            Words{"sh", "-c",
                  R"(NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK NCCL_SOCKET_IFNAME=lo exec "$@")", "sh"};
  }
  return start + Words{fs::absolute(setting("SHARDTUNE_TEST_PROGRAM", beside))} + words;
}

Result Program::run(const std::string& line, int ranks) const {
  Process process(command(line, ranks));
  const int status = process.wait();
  return {status, process.output(), process.errors()};
}

Result Program::succeed(const std::string& line, int ranks) const {
  Result result = run(line, ranks);
  if (result.status != 0)
    fail("`{}` on {} rank(s) ended with {}:\n{}", line, ranks, result.status, result.errors);
  return result;
}

std::string Program::refusal(const std::string& line, int ranks) const {
  const Result result = run(line, ranks);
  EXPECT_EQ(result.status, 2) << line << "\n" << result.errors;
  EXPECT_EQ(count_occurrences(result.errors, "error: "), 1) << result.errors;
  EXPECT_EQ(result.output, "");
  return result.errors;
}

Result Program::train(const std::string& name, const std::string& flags, int ranks) const {
  return succeed(fmt::format("train run.yaml --output_dir {} {}", name, flags), ranks);
}

void Program::interrupt(const std::string& from, int step, const std::string& to) const {
  fs::copy(path(from), path(to), fs::copy_options::recursive);
  fs::remove_all(path(to) / "adapter");
  for (const CheckpointFile& file : list_checkpoints(path(to) / "checkpoints")) {
    if (file.step > step) fs::remove(file.path);
  }
  write(to + "/metrics.jsonl", read_file(path(to) / "metrics.jsonl") + R"({"step": 1, "lo)");
}

void Program::write_shape(const std::string& name, int layers, int hidden, int vocabulary) const {
  write(name + "/config.json",
        fmt::format(R"({{"model_type": "llama", "num_hidden_layers": {}, "hidden_size": {},
            "intermediate_size": {}, "num_attention_heads": {}, "vocab_size": {},
            "max_position_embeddings": 8192}})",
                    layers, hidden, 4 * hidden, std::max(1, hidden / 64), vocabulary));
}

Figures Program::logged(const std::string& name, const std::string& key,
                        const std::string& marker) const {
  Figures column;
  for (const std::string& line : split(read_file(path(name) / "metrics.jsonl"), '\n')) {
    const JsonObject row = JsonObject::parse(line, name);
    if (row.contains(marker.empty() ? key : marker)) column.push_back(row.get<double>(key, NAN));
  }
  return column;
}

Words Program::files_in(const std::string& name) const {
  Words names;
  for (const auto& entry : fs::directory_iterator(path(name)))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::map<std::string, std::string> Program::contents_of(const std::string& name) const {
  std::map<std::string, std::string> contents;
  for (const auto& entry : fs::recursive_directory_iterator(path(name))) {
    if (entry.is_regular_file())
      contents[entry.path().lexically_relative(path(name))] = read_file(entry.path());
  }
  return contents;
}

}  // namespace shardtune::test
