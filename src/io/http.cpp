#include "io/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace shardtune {
namespace {

constexpr int kMaxRedirects = 10;
constexpr long kConnectTimeoutS = 8;
// The hub counts requests over five minutes, so a much longer wait is not one that it asks for.
constexpr int64_t kLongestWaitS = 600;
constexpr int kMostWaits = 4;
constexpr size_t kComplaintBytes = 300;

// "https://host:port/"
std::string origin_of(std::string_view url) {
  return std::string(url.substr(0, url.find('/', url.find("://") + 3))) + "/";
}

// What libcurl's callbacks share. No exception may pass through its C frames.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  const std::function<void()>& on_wait;
  HttpResponse& response;
  int64_t received = 0;
  std::exception_ptr thrown;

  template <typename Action>
  bool guard(Action action) {
    try {
      action();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  }

  long status() const {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  static size_t on_header(char* data, size_t, size_t bytes, Transfer* self) {
    const std::string_view line(data, bytes);
    const size_t colon = line.find(':');
    const size_t first = line.find_first_not_of(" \t\r\n", colon + 1);
    if (colon == std::string_view::npos || first == std::string_view::npos) return bytes;
    const std::string name = lower_case(line.substr(0, colon));
    self->response.headers[name] = line.substr(first, line.find_last_not_of(" \t\r\n") + 1 - first);
    return bytes;
  }

  static size_t on_body(char* data, size_t, size_t bytes, Transfer* self) {
    const long status = self->status();
    if (status != 200 && status != 206) {
      std::string& complaint = self->response.complaint;
      complaint.append(data, std::min(bytes, kComplaintBytes - complaint.size()));
      return bytes;
    }
    const int64_t offset = (status == 206 ? self->request.first_byte : 0) + self->received;
    self->received += static_cast<int64_t>(bytes);
    return self->guard([&] { self->request.on_body(offset, {data, bytes}); }) ? bytes : 0;
  }

  static int on_progress(Transfer* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return !self->on_wait || self->guard(self->on_wait) ? 0 : 1;
  }
};

void configure(CURL* curl, const HttpRequest& request, Transfer* transfer) {
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "shardtune");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutS);
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    const char* file = std::getenv(name);
    if (file != nullptr && *file != '\0') curl_easy_setopt(curl, CURLOPT_CAINFO, file);
  }
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Transfer::on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Transfer::on_progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const long timeout_s = std::min<int64_t>(request.timeout_s, 86'400);
  if (request.on_body) {
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_s);
  } else {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, timeout_s);
  }
  if (!request.json_to_post.empty())
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.json_to_post.c_str());
  if (request.first_byte > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  }
}

void authenticate(CURL* curl, const HttpRequest& request, const std::string& token) {
  if (!request.user.empty()) {
    curl_easy_setopt(curl, CURLOPT_USERNAME, request.user.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, request.password.c_str());
  } else if (!token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
}

// From `RateLimit: "resolvers";r=0;t=55`, or else from Retry-After.
int64_t wait_named_by(CURL* curl, const HttpResponse& response) {
  const std::string limit = response.header("ratelimit");
  if (const size_t at = limit.rfind("t="); at != std::string::npos) {
    return std::strtoll(limit.c_str() + at + 2, nullptr, 10);
  }
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  return seconds;
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::outcome() const {
  if (is_rate_limited()) {
    return fmt::format(
        "the hub is limiting our requests (HTTP status 429){}; set HF_TOKEN, since an account has "
        "a higher limit of its own",
        retry_after_s > 0 ? fmt::format(" for another {} s", retry_after_s) : "");
  }
  return status == 0 ? error : fmt::format("HTTP status {}", status);
}

HttpClient::HttpClient(std::string_view home, std::string token, std::function<void()> on_wait)
    : handle_(curl_easy_init(), curl_easy_cleanup),
      origin_(origin_of(home)),
      token_(std::move(token)),
      on_wait_(std::move(on_wait)) {
  if (!handle_) fail("cannot start libcurl");
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  using namespace std::chrono_literals;
  for (int waits = 0;; ++waits) {
    HttpResponse response = send_once(request);
    const int64_t wait_s = response.retry_after_s > 0 ? response.retry_after_s : 1 << waits;
    if (!response.is_rate_limited() || !request.waits_out_rate_limit || waits == kMostWaits ||
        wait_s > kLongestWaitS) {
      return response;
    }
    log::warn("{}. Waiting {} s", response.outcome(), wait_s);
    // A little over, since the server rounds its seconds.
    const auto until = std::chrono::steady_clock::now() + 1s * wait_s + 500ms;
    while (std::chrono::steady_clock::now() < until) {
      if (on_wait_) on_wait_();
      std::this_thread::sleep_for(50ms);
    }
  }
}

HttpResponse HttpClient::send_once(const HttpRequest& request) {
  CURL* curl = handle_.get();
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      request.json_to_post.empty() ? nullptr
                                   : curl_slist_append(nullptr, "Content-Type: application/json"),
      curl_slist_free_all);
  HttpResponse response;
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    if (!url.starts_with("https://") && !url.starts_with("http://")) {
      return {.error = "the address is neither https nor http"};
    }
    Transfer transfer{curl, request, on_wait_, response};
    configure(curl, request, &transfer);
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    if (origin_of(url) == origin_) authenticate(curl, request, token_);
    response.headers.erase("content-length");
    const CURLcode result = curl_easy_perform(curl);
    if (transfer.thrown) std::rethrow_exception(transfer.thrown);
    if (result != CURLE_OK) return {.error = curl_easy_strerror(result)};
    response.status = transfer.status();
    if (response.is_rate_limited()) response.retry_after_s = wait_named_by(curl, response);
    const char* next = nullptr;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || response.headers.contains(request.final_header)) return response;
    url = next;
  }
  return {.error = "too many redirects"};
}

std::string url_escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || c == '-' || c == '.' || c == '_' || c == '~';
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace shardtune
