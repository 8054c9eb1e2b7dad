#pragma once
// HTTP requests over one reused connection.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace shardtune {

struct HttpRequest {
  std::string url;
  int64_t timeout_s = 10;  // for all of a HEAD, or for a GET to send nothing
  int64_t first_byte = 0;
  // Takes a successful GET's body, with each piece's place in the file: a server may ignore
  // `first_byte`. Unset for a HEAD.
  std::function<void(int64_t offset, std::string_view piece)> on_body;
  // A HEAD stops at a redirect that has this header.
  std::string final_header;
  bool waits_out_rate_limit = true;
  std::string json_to_post;  // makes a POST of a GET
  // For basic authentication, with the client's home alone.
  std::string user;
  std::string password;
};

struct HttpResponse {
  long status = 0;        // 0 if no whole answer came
  std::string error;      // why not
  std::string complaint;  // how the body of a refusal begins
  // By lower-case name, from every hop; a later one wins.
  std::map<std::string, std::string> headers;

  int64_t retry_after_s = 0;  // if the server names a wait

  bool may_pass() const { return status == 0 || status == 408 || status >= 500; }
  bool is_rate_limited() const { return status == 429; }
  std::string header(const std::string& name) const;
  // The error or the status, for messages.
  std::string outcome() const;
};

class HttpClient {
 public:
  // `token` goes to the scheme, host and port of `home` alone, whatever is redirected where.
  // `on_wait` is called at least once a second during a request.
  HttpClient(std::string_view home, std::string token, std::function<void()> on_wait);

  // Follows redirects. It tries again only after a rate limit, having waited as long as it is told.
  HttpResponse send(const HttpRequest& request);

 private:
  HttpResponse send_once(const HttpRequest& request);

  std::unique_ptr<void, void (*)(void*)> handle_;
  std::string origin_;
  std::string token_;
  std::function<void()> on_wait_;
};

// Percent-encodes all but letters, digits and "-._~".
std::string url_escape(std::string_view text);

}  // namespace shardtune
