#pragma once
// A program that runs beside ours and reads what we write to it.

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune {

// It has its own process group, so Ctrl-C is ours to handle, and its output goes to our log.
// Every function throws if the program is gone or does not keep up.
class Child {
 public:
  explicit Child(std::vector<std::string> command);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Kills it, unless it has finished.
  ~Child();

  void write(std::string_view text, std::chrono::seconds patience);
  // Ends its input, and waits for it to end with status 0.
  void finish(std::chrono::seconds patience);

 private:
  std::string name_;
  int input_ = -1;
  int pid_ = 0;
};

}  // namespace shardtune
