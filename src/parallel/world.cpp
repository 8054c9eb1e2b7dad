#include "parallel/world.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "core/error.h"
#include "parallel/environment.h"
#include "parallel/mpi.h"

namespace shardtune {
namespace {

constexpr const char* kSrunAdvice =
    "start it with `srun --mpi=pmix`, or another plugin of `srun --mpi=list` (SLURM_MPI_TYPE for a "
    "template), or with `mpirun` inside the allocation";

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

// How many processes the launcher says it started. mpirun may itself run inside a Slurm step.
std::optional<int64_t> launched_processes() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto count = environment_number(variable)) return count;
  }
  return std::nullopt;
}

// `srun -n 4 --pty bash` gives its first task the terminal, and what is typed there inherits the
// step's variables without being one of its tasks.
bool was_typed_into_a_step() {
  return is_set("SLURM_PTY_PORT") && environment_number("SLURM_PROCID") == 0 &&
         environment_number("SLURM_TASK_PID") != ::getpid();
}

// Returns whether there is a job to join. Starting MPI costs a lone process time and a daemon.
bool start_mpi() {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return true;

  const std::optional<int64_t> launched = launched_processes();
  if (launched == 1) return false;
  if (!is_set("OMPI_COMM_WORLD_SIZE") && !is_set("PMIX_RANK") && !is_set("PMI_RANK")) {
    if (!launched || was_typed_into_a_step()) return false;
    refuse("srun started {} tasks with no PMI, so each would run alone on the same files; {}",
           *launched, kSrunAdvice);
  }

  int provided = 0;
  mpi::check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
  // MPI starts once in a process, and so must outlast any one World.
  std::atexit([] { MPI_Finalize(); });
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (launched && size != *launched) {
    refuse("the launcher started {} tasks, but {} sees {} of them: the two do not share a PMI; {}",
           *launched, mpi_version(), size, kSrunAdvice);
  }
  return true;
}

// A name that the ranks of this rank's node have, and no others.
std::string node_key(int rank) {
  MPI_Comm node = MPI_COMM_NULL;
  mpi::check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node));
  int local_rank = 0;
  int first_rank = rank;
  MPI_Comm_rank(node, &local_rank);
  mpi::check(MPI_Bcast(&first_rank, 1, MPI_INT, 0, node));
  MPI_Comm_free(&node);
  const int64_t most = environment_number("SHARDTUNE_RANKS_PER_NODE").value_or(0);
  return fmt::format("{}.{}", first_rank, most > 0 ? local_rank / most : 0);
}

// Runs a non-blocking collective to its end. `start` takes the request to fill.
template <typename Start>
void complete(Start start) {
  MPI_Request request = MPI_REQUEST_NULL;
  mpi::check(start(&request));
  mpi::wait({&request, 1});
}

int64_t reduce(int64_t value, MPI_Op operation) {
  complete([&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, operation, MPI_COMM_WORLD, request);
  });
  return value;
}

}  // namespace

struct World::State {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int smallest_node = 1;
  std::vector<int> node_ranks{0};
  std::vector<std::string> hosts{host_name()};
};

World::World() : state_(std::make_unique<State>()) {}
World::World(World&&) noexcept = default;
World& World::operator=(World&&) noexcept = default;
World::~World() = default;

World World::join() {
  World world;
  if (!start_mpi()) return world;
  State& state = *world.state_;
  MPI_Comm_rank(MPI_COMM_WORLD, &state.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &state.size);
  state.hosts = world.all_gather(host_name());

  const std::vector<std::string> keys = world.all_gather(node_key(state.rank));
  std::map<std::string, std::vector<int>> nodes;
  for (int rank = 0; rank < state.size; ++rank) nodes[keys[rank]].push_back(rank);
  state.node_ranks = nodes[keys[state.rank]];
  state.local_rank =
      static_cast<int>(std::ranges::find(state.node_ranks, state.rank) - state.node_ranks.begin());
  state.smallest_node = static_cast<int>(world.min(world.local_size()));
  return world;
}

int World::rank() const { return state_->rank; }
int World::size() const { return state_->size; }
int World::local_rank() const { return state_->local_rank; }
int World::local_size() const { return static_cast<int>(state_->node_ranks.size()); }
int World::smallest_node() const { return state_->smallest_node; }
const std::vector<int>& World::node_ranks() const { return state_->node_ranks; }
const std::string& World::host_of(int rank) const { return state_->hosts.at(rank); }

void World::barrier() const {
  if (size() == 1) return;
  complete([](MPI_Request* request) { return MPI_Ibarrier(MPI_COMM_WORLD, request); });
}

std::string World::broadcast(std::string_view bytes, int root) const {
  if (size() == 1) return std::string(bytes);
  const auto share = [root](void* data, int64_t count) {
    complete([&](MPI_Request* request) {
      return MPI_Ibcast(data, static_cast<int>(count), MPI_BYTE, root, MPI_COMM_WORLD, request);
    });
  };
  int64_t length = std::ssize(bytes);
  share(&length, sizeof length);
  std::string result = rank() == root ? std::string(bytes) : std::string(length, '\0');
  for (int64_t done = 0; done < length; done += mpi::kLongestMessage) {
    share(result.data() + done, std::min(length - done, mpi::kLongestMessage));
  }
  return result;
}

std::vector<std::string> World::all_gather(std::string_view bytes) const {
  if (size() == 1) return {std::string(bytes)};
  std::vector<std::string> result(size());
  if (max(std::ssize(bytes)) > mpi::kLongestMessage / size()) {
    for (int root = 0; root < size(); ++root) result[root] = broadcast(bytes, root);
    return result;
  }

  const int length = static_cast<int>(bytes.size());
  std::vector<int> lengths(size());
  complete([&](MPI_Request* request) {
    return MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD, request);
  });
  std::vector<int> starts{0};
  for (const int each : lengths) starts.push_back(starts.back() + each);
  std::string joined(starts.back(), '\0');
  complete([&](MPI_Request* request) {
    return MPI_Iallgatherv(bytes.data(), length, MPI_BYTE, joined.data(), lengths.data(),
                           starts.data(), MPI_BYTE, MPI_COMM_WORLD, request);
  });
  for (int rank = 0; rank < size(); ++rank)
    result[rank] = joined.substr(starts[rank], lengths[rank]);
  return result;
}

int64_t World::min(int64_t value) const { return size() == 1 ? value : reduce(value, MPI_MIN); }
int64_t World::max(int64_t value) const { return size() == 1 ? value : reduce(value, MPI_MAX); }

}  // namespace shardtune
