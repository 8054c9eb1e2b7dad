#include "rewards/command.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support/files.h"

namespace shardtune::rewards {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const std::vector<Completion> kTwo = {
    {.prompt = "a", .columns = "{\"n\": 18446744073709551615}", .text = "x\n", .ids = {1}},
    {.prompt = Json::array({Json{{"role", "user"}, {"content", "b"}}}),
     .columns = "{\"tags\": [\n1]}",
     .text = "y",
     .ids = {2, 3}}};

Settings script(const std::string& text, double timeout = 20) {
  return {.reward_command = {"sh", "-c", text}, .reward_timeout = timeout};
}

std::string failure_of(const Settings& settings,
                       const std::vector<Completion>& completions = kTwo) {
  Command command(settings);
  try {
    command.ask(completions, [] {});
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "(accepted)";
}

bool ends_soon(const std::string& pid) {
  const Path stat = fmt::format("/proc/{}/stat", std::stoi(pid));
  for (int look = 0; look < 500; ++look, std::this_thread::sleep_for(10ms)) {
    try {
      if (contains(read_file(stat), ") Z")) return true;
    } catch (const InputError&) {
      return true;
    }
  }
  return false;
}

TEST(Command, ItIsGivenTrlsArgumentsOnOneLine) {
  EXPECT_EQ(question_about(kTwo),
            R"({"completion_ids":[[1],[2,3]],)"
            R"("completions":["x\n",[{"role":"assistant","content":"y"}]],)"
            R"("n":[18446744073709551615,null],)"
            R"("prompts":["a",[{"role":"user","content":"b"}]],"tags":[null,[1]]})"
            "\n");
}

TEST(Command, ItStartsOnceAndAnswersWithAListOrWithListsByName) {
  Command command(script(R"(read -r a; sleep 0.3; echo '[1, null]'; echo
                            read -r a; echo '{"b": [0.5, -2], "NaN": [0, 0]}')"));
  int waits = 0;
  const std::vector<Reward> first = command.ask(kTwo, [&] { ++waits; });
  EXPECT_GT(waits, 1);
  EXPECT_THAT(names_of(first), ElementsAre("command"));
  EXPECT_THAT(first[0].scores, ElementsAre(1, std::nullopt));
  const std::vector<Reward> second = command.ask(kTwo, [] {});
  EXPECT_THAT(names_of(second), ElementsAre("b", "NaN"));
  EXPECT_THAT(second[0].scores, ElementsAre(0.5, -2));
}

TEST(Command, EachFaultIsNamedWithTheCommand) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"exit 3", "ended with status 3 without an answer"},
      {"sleep 60 & exit 0", "ended with status 0 without an answer"},
      {"kill -SEGV $$", "killed by signal 11"},
      {"echo loading", "\"loading\", which is not JSON"},
      {"printf '[1, 2]\\n[1, 2]\\n'", "not one line"},
      {"echo '[1]'", "has 1 values for 2 completions"},
      {"echo '{\"a\": [1, 2], \"b\": 3}'", "its reward `b` is \"3\", not a list"},
      {"echo '{}'", "not a list"},
      {"echo '[1, \"2\"]'", "not a finite number"},
      {"echo '[1, true]'", "not a finite number"},
      {"echo '[1, 1e300]'", "not a finite number"},
      {"echo '[1, 1e999]'", "finite number"},
      {"echo '[1, NaN]'", "NaN or Infinity"},
      {"echo '[-Infinity, 1]'", "NaN or Infinity"},
      {"yes | tr -d '\\n'", "a line without end"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(failure_of(script("read -r a; " + text)),
                AllOf(HasSubstr("reward_command (sh -c read"), HasSubstr(message)));
  }
  EXPECT_THAT(test::refusal_of([] { Command({.reward_command = {"./absent"}}); }),
              HasSubstr("cannot start ./absent: No such file"));
}

TEST(Command, OneThatHangsIsEndedAtItsTimeoutWhetherItReadsOrNot) {
  const std::vector<Completion> huge = {{.columns = "{}", .text = std::string(1 << 20, 'a')}};
  EXPECT_THAT(failure_of(script("sleep 60", 0.2)), HasSubstr("within 0.2 s (reward_timeout)"));
  EXPECT_THAT(failure_of(script("sleep 60", 0.2), huge), HasSubstr("did not read its input"));
  EXPECT_THAT(failure_of(script("echo '[1]'; sleep 60"), huge),
              testing::AnyOf(HasSubstr("before it had read"), HasSubstr("without being asked")));
}

TEST(Command, ALateLineIsNotTakenForTheNextAnswer) {
  const test::TemporaryFolder folder;
  const std::string asked = folder / "asked";
  const std::string printed = folder / "printed";
  Command command(
      script(fmt::format("read -r a; echo '[1, 2]'; until [ -e {} ]; do sleep 0.01; done; echo "
                         "'[3, 4]'; touch {}; cat",
                         asked, printed)));
  command.ask(kTwo, [] {});
  folder.write("asked", "");
  while (!std::filesystem::exists(printed)) std::this_thread::sleep_for(10ms);
  EXPECT_THAT([&] { command.ask(kTwo, [] {}); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("without being asked")));
}

TEST(Command, NothingThatItStartedOutlivesAKilledProgram) {
  const test::TemporaryFolder folder;
  const pid_t program = ::fork();
  if (program == 0) {
    Command command(script(fmt::format(
        "cd {}; echo $$ >own; sleep 60 & echo $! >started; read -r a; echo '[1, 2]'; wait",
        folder.path().string())));
    command.ask(kTwo, [] {});
    std::raise(SIGKILL);
  }
  ::waitpid(program, nullptr, 0);
  EXPECT_TRUE(ends_soon(read_file(folder / "own")));
  EXPECT_TRUE(ends_soon(read_file(folder / "started")));
}

}  // namespace
}  // namespace shardtune::rewards
