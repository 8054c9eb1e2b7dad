// Fine-tunes MODEL on DATA, alone or under mpirun, and prints the loss as it falls.

#include <shardtune/shardtune.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: fine_tune MODEL DATA\n", stderr);
    return 2;
  }
  shardtune::TrainingRun run;
  run.options = {{"model_name_or_path", argv[1]},
                 {"train_file", argv[2]},
                 {"max_steps", "20"},
                 {"logging_steps", "5"}};
  run.on_metrics = [](const std::map<std::string, double>& row) {
    if (row.contains("loss")) std::printf("step %g: loss %.3f\n", row.at("step"), row.at("loss"));
  };
  return shardtune::train(run);
}
