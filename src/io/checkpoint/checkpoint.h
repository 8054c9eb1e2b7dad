#pragma once
// Adapter-only training state, one HDF5 file for each saved step. Nothing in it depends on the
// number of ranks. docs/checkpoints.md describes the file.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"
#include "io/peft/adapter.h"
#include "io/tensor.h"

namespace shardtune {

inline constexpr int64_t kCheckpointFormatVersion = 1;

// Among a checkpoint's integers: how many steps in a row, up to its own, did not train the model.
inline constexpr const char* kBrokenSteps = "broken_in_a_row";
// Likewise: 1 if the loss of its last steps was far above the run's first.
inline constexpr const char* kHasSoared = "has_soared";
// Likewise: the step whose adapter the run ends with, if that is chosen by a metric.
inline constexpr const char* kBestStep = "best_step";

struct DataPosition {
  int64_t epoch = 0;     // from 0
  int64_t examples = 0;  // or packs, used so far in that epoch by all ranks

  bool operator==(const DataPosition&) const = default;
};

struct Checkpoint {
  int64_t step = 0;  // steps done
  DataPosition position;
  PeftAdapter adapter;  // write_adapter() turns it into the folder
  // The reference model's adapter, unless that is the bare base or there is no reference.
  std::optional<PeftAdapter> reference;  // its config and tensors alone
  // Of any dtype. A "/" in a name makes a group: "exp_avg/<tensor's name>".
  std::vector<NamedTensor> optimizer;
  // The trainer's own state by name, kept exactly: loss scale, best metric, sums since the last
  // logged row. New names can be added without a new format.
  std::map<std::string, int64_t> integers;
  std::map<std::string, double> numbers;
  std::map<std::string, std::string> texts;
  std::string options;  // the text of config.yaml
  uint64_t base_fingerprint = 0;
  uint64_t data_fingerprint = 0;

  bool operator==(const Checkpoint&) const = default;
};

// The file is whole or absent. Makes its folder if need be. Throws on a full disk, and for an
// adapter or optimizer tensor that is not finite. Any thread may call it.
void write_checkpoint(const Path& file, const Checkpoint& checkpoint);
// Refuses a file that is cut short, differs in any bit from what was written, or has a newer
// format.
Checkpoint read_checkpoint(const Path& file);

// In all of these `folder` is a run's checkpoints/ folder, which need not exist.
struct CheckpointFile {
  Path path;
  int64_t step = 0;
};
Path checkpoint_path(const Path& folder, int64_t step);
// Oldest first, judged by name alone.
std::vector<CheckpointFile> list_checkpoints(const Path& folder);

// The newest file that is intact, with a warning for each newer one. Changes nothing on disk.
// Empty if there are no files; refuses if there are some and all are damaged.
std::optional<CheckpointFile> newest_good_checkpoint(const Path& folder);

// Call after saving `newest_step`. Deletes the oldest until `limit` are left (0 for no limit), but
// never `newest_step` or `best_step`. Files of later steps are neither counted nor deleted.
// Also removes what a killed writer left, so no write may be under way.
void prune_checkpoints(const Path& folder, int64_t limit, int64_t newest_step,
                       std::optional<int64_t> best_step);

}  // namespace shardtune
