#include "io/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/math.h"
#include "core/output_file.h"
#include "core/text.h"

namespace shardtune {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kFruitlessAttempts = 4;
constexpr std::string_view kPartialSuffix = ".incomplete";
// Longer than a living writer leaves its file untouched, even while it waits out a rate limit.
constexpr auto kLongestRest = 15min;

class OpenFile {
 public:
  explicit OpenFile(const Path& path) : path_(path) {
    make_folder(path.parent_path());
    number_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    check(number_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { ::close(number_); }

  int number() const { return number_; }
  int64_t size() const { return check(::lseek(number_, 0, SEEK_END)); }
  void clear() const { check(::ftruncate(number_, 0)); }

  void write(int64_t offset, std::string_view piece) const {
    for (int64_t done = 0; done < std::ssize(piece);) {
      done += check(::pwrite(number_, piece.data() + done, piece.size() - done, offset + done));
    }
  }

  int64_t read(int64_t offset, std::vector<char>& piece) const {
    return check(::pread(number_, piece.data(), piece.size(), offset));
  }

 private:
  int64_t check(int64_t result) const {
    if (result >= 0) return result;
    fail("{}: cannot write it: {}; HF_HOME moves the cache", path_.string(), std::strerror(errno));
  }

  Path path_;
  int number_ = -1;
};

// The lock that huggingface_hub takes too. It only saves work: some cluster file systems have no
// locks, and some grant one to every node that asks.
void wait_for_lock(const OpenFile& lock, const Download& job) {
  for (int polls = 0; ::flock(lock.number(), LOCK_EX | LOCK_NB) != 0; ++polls) {
    if (errno != EWOULDBLOCK && errno != EINTR) return;
    if (polls == 40) log::info("waiting for another process to download {}", job.label);
    if (job.on_progress) job.on_progress();
    std::this_thread::sleep_for(50ms);
  }
}

std::string host_prefix() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return fmt::format("{}-", name.data());
}

// A partial file is BLOB.WRITER.incomplete while it is written, and BLOB.incomplete once given up.
// A writer that was killed gave nothing up, but here it is seen to be gone, and elsewhere to rest.
bool is_abandoned(const Path& partial, const Download& job) {
  const std::string blob = job.file.filename();
  const std::string name = partial.stem();
  if (partial.extension() != kPartialSuffix) return false;
  if (name == blob) return true;
  if (!name.starts_with(blob + ".")) return false;
  if (const std::string here = blob + "." + host_prefix(); name.starts_with(here)) {
    return !fs::exists("/proc/" + name.substr(here.size()));
  }
  std::error_code gone;
  return fs::file_time_type::clock::now() - fs::last_write_time(partial, gone) > kLongestRest;
}

// Of the writers that find an abandoned file, the one whose rename succeeds has it.
void claim_abandoned(const Download& job, const Path& own) {
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(own.parent_path(), missing)) {
    if (!is_abandoned(entry.path(), job)) continue;
    if (fs::exists(own) && fs::file_size(own) >= entry.file_size(missing)) {
      fs::remove(entry.path(), missing);
    } else {
      fs::rename(entry.path(), own, missing);
    }
  }
}

class ProgressLog {
 public:
  explicit ProgressLog(const Download& job) : job_(job) {
    if (job.bytes >= 10 * kMiB)
      log::info("downloading {} ({})", job.label, format_bytes(job.bytes));
  }

  void add(int64_t bytes, int64_t position) {
    bytes_since_ += bytes;
    const std::chrono::duration<double> elapsed = Clock::now() - last_line_;
    if (elapsed < 5s || job_.bytes <= 0) return;
    const double bytes_per_s = static_cast<double>(bytes_since_) / elapsed.count();
    log::info("{}: {}% of {}, {}/s, {:.0f} s left", job_.label, 100 * position / job_.bytes,
              format_bytes(job_.bytes), format_bytes(static_cast<int64_t>(bytes_per_s)),
              static_cast<double>(job_.bytes - position) / bytes_per_s);
    last_line_ = Clock::now();
    bytes_since_ = 0;
  }

 private:
  const Download& job_;
  Clock::time_point last_line_ = Clock::now();
  int64_t bytes_since_ = 0;
};

// Carries on from what `partial` holds, for as long as tries bring it further.
void receive(HttpClient& client, const Download& job, const OpenFile& partial) {
  ProgressLog progress(job);
  const auto on_body = [&](int64_t offset, std::string_view piece) {
    if (job.bytes >= 0 && offset + std::ssize(piece) > job.bytes) {
      partial.clear();
      fail("{}: the hub sent more than the {} bytes that it announced", job.label, job.bytes);
    }
    partial.write(offset, piece);
    progress.add(std::ssize(piece), offset + std::ssize(piece));
  };
  if (job.bytes < 0 || partial.size() > job.bytes) partial.clear();
  for (int fruitless = 0; partial.size() != job.bytes;) {
    const int64_t before = partial.size();
    const HttpResponse response = client.send({.url = job.url,
                                               .timeout_s = job.stall_timeout_s,
                                               .first_byte = before,
                                               .on_body = on_body});
    const bool answered = response.status == 200 || response.status == 206;
    if (partial.size() == job.bytes || (answered && job.bytes < 0)) return;
    fruitless = partial.size() > before ? 0 : fruitless + 1;
    const std::string cause = answered ? "it ended early" : response.outcome();
    if (fruitless == kFruitlessAttempts || !(answered || response.may_pass())) {
      fail("{}: the download failed: {}. Run again, or `shardtune prepare`, to carry on from {}",
           job.label, cause, format_bytes(partial.size()));
    }
    log::warn("{}: {}; trying again from {}", job.label, cause, format_bytes(partial.size()));
    back_off(fruitless);
  }
}

bool matches_etag(const OpenFile& file, const Download& job) {
  const bool is_sha256 = job.etag.size() == 64;
  if ((!is_sha256 && job.etag.size() != 40) ||
      job.etag.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return true;
  }
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), is_sha256 ? EVP_sha256() : EVP_sha1());
  const std::string git_header = fmt::format("blob {}", file.size());
  if (!is_sha256) EVP_DigestUpdate(context.get(), git_header.c_str(), git_header.size() + 1);
  std::vector<char> piece(kMiB);
  for (int64_t offset = 0; const int64_t got = file.read(offset, piece); offset += got) {
    EVP_DigestUpdate(context.get(), piece.data(), got);
    if (job.on_progress) job.on_progress();
  }
  std::vector<unsigned char> digest(job.etag.size() / 2);
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  std::string digits;
  for (const unsigned char byte : digest) digits += fmt::format("{:02x}", byte);
  return digits == job.etag;
}

void receive_verified(HttpClient& client, const Download& job, const Path& path) {
  const OpenFile partial(path);
  // What an earlier run left may be the damaged part, so a mismatch earns one fresh start.
  for (int attempt = 0; attempt < 2; ++attempt) {
    receive(client, job, partial);
    if (matches_etag(partial, job)) return;
    partial.clear();
  }
  fs::remove(path);
  fail("{}: it arrived twice with the wrong checksum; check any proxy and HF_ENDPOINT", job.label);
}

}  // namespace

void download(HttpClient& client, const Download& job) {
  const OpenFile lock(job.lock);
  wait_for_lock(lock, job);
  if (fs::exists(job.file)) return;
  const Path partial = fmt::format("{}.{}{}", job.file.string(), writer_name(), kPartialSuffix);
  claim_abandoned(job, partial);
  try {
    receive_verified(client, job, partial);
    commit_file(partial, job.file);
  } catch (...) {
    std::error_code ignored;
    fs::rename(partial, Path(job.file).concat(kPartialSuffix), ignored);
    throw;
  }
}

std::string writer_name() { return host_prefix() + std::to_string(::gettid()); }

void back_off(int attempt) { std::this_thread::sleep_for(125ms * (1 << 2 * std::min(attempt, 3))); }

}  // namespace shardtune
