#pragma once
// A program that runs beside ours, reads what we write to it, and may answer.

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune {

// It has its own process group, so Ctrl-C is ours to handle, and its errors go to our log.
// Every function throws if the program is gone or does not keep up.
class Child {
 public:
  using Seconds = std::chrono::duration<double>;
  struct Late : std::runtime_error {
    using std::runtime_error::runtime_error;
  };
  enum class Role : uint8_t {
    Listens,  // Its output goes to our log too, and it may finish its work after we have died.
    Answers,  // It is killed when we die, with all that it has started.
  };

  explicit Child(std::vector<std::string> command, Role role = Role::Listens);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Kills it, unless it has finished.
  ~Child();

  void write(std::string_view text, Seconds patience);
  // Writes `question`, and returns the one line that it prints in return, or throws Late.
  // `while_waiting` is called several times a second, and may throw.
  std::string ask(std::string_view question, Seconds patience,
                  const std::function<void()>& while_waiting);
  // Ends its input, and waits for it to end with status 0.
  void finish(Seconds patience);

 private:
  struct Pipe {
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();

    int reader = -1;
    int writer = -1;
  };

  // Waits a moment for either pipe, and moves what it can.
  void exchange(std::string_view& unsent, std::string& printed, int milliseconds);
  // How it has ended, if it has: "ended with status 3".
  std::optional<std::string> ending() const;

  std::string name_;
  Pipe input_;  // We keep its reader open too, so that no write raises SIGPIPE.
  Pipe output_;
  Pipe tether_;
  int pid_ = 0;
};

}  // namespace shardtune
