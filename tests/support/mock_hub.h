#pragma once
// A small HTTP server on a loopback port of its own, which answers as the hub does.

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace shardtune::test {

class MockHub {
 public:
  struct Request {
    std::string method;
    std::string path;
    std::string authorization;
    size_t first_byte = 0;
    std::string body;

    bool gets(std::string_view file) const { return method == "GET" && path.ends_with(file); }
  };
  struct Reply {
    int status = 200;  // 0 to say nothing, and keep the connection open
    std::map<std::string, std::string> headers;
    std::string body;
    size_t sent_bytes = std::string::npos;  // fewer than the body's, to break off
  };
  struct Contents {
    std::string commit = std::string(40, 'a');
    std::map<std::string, std::string> files;
    // May change each reply before it goes out.
    std::function<void(const Request&, Reply&)> tamper;
  };

  MockHub();
  ~MockHub();

  const std::string& url() const { return url_; }
  void edit(const std::function<void(Contents&)>& change);
  // Those since the last call.
  std::vector<Request> take_requests();

 private:
  void serve();
  Reply answer_api(const std::string& path) const;
  Reply answer(const Request& request);

  int socket_;
  std::string url_;
  std::mutex mutex_;
  Contents contents_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace shardtune::test
