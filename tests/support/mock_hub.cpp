#include "support/mock_hub.h"

#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "core/json.h"

namespace shardtune::test {
namespace {

// The hub names large files by their SHA-256, and the rest as Git does.
std::string etag_of(const std::string& name, const std::string& body) {
  const bool large = !name.ends_with(".json");
  const std::string hashed = large ? body : fmt::format("blob {}{}{}", body.size(), '\0', body);
  std::vector<unsigned char> digest(large ? 32 : 20);
  EVP_Digest(hashed.data(), hashed.size(), digest.data(), nullptr,
             large ? EVP_sha256() : EVP_sha1(), nullptr);
  std::string etag;
  for (const unsigned char byte : digest) etag += fmt::format("{:02x}", byte);
  return '"' + etag + '"';
}

MockHub::Request read_request(int connection) {
  std::string text;
  for (char c = 0; !text.ends_with("\r\n\r\n") && ::read(connection, &c, 1) == 1;) text += c;
  MockHub::Request request;
  std::istringstream lines(text);
  lines >> request.method >> request.path;
  for (std::string line; std::getline(lines >> std::ws, line, '\r');) {
    if (line.starts_with("Authorization: ")) request.authorization = line.substr(15);
    if (line.starts_with("Range: bytes=")) request.first_byte = std::stoul(line.substr(13));
    if (line.starts_with("Content-Length: ")) request.body.resize(std::stoul(line.substr(16)));
  }
  if (!request.body.empty())
    ::recv(connection, request.body.data(), request.body.size(), MSG_WAITALL);
  return request;
}

}  // namespace

MockHub::MockHub() : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket_, generic, size) != 0 || ::listen(socket_, 16) != 0) fail("cannot listen");
  ::getsockname(socket_, generic, &size);
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] { serve(); });
}

MockHub::~MockHub() {
  ::shutdown(socket_, SHUT_RDWR);
  thread_.join();
  ::close(socket_);
}

void MockHub::edit(const std::function<void(Contents&)>& change) {
  const std::lock_guard lock(mutex_);
  change(contents_);
}

std::vector<MockHub::Request> MockHub::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

// A listing has two entries on each page.
MockHub::Reply MockHub::answer_api(const std::string& path) const {
  if (path.find("/revision/") != std::string::npos)
    return {.body = Json{{"sha", contents_.commit}}.dump()};
  const size_t cursor = path.find("&cursor=");
  const size_t first =
      cursor == std::string::npos ? 0 : std::stoul(path.substr(path.rfind('=') + 1));
  Json entries = Json::array();
  size_t index = 0;
  for (const auto& [name, text] : contents_.files) {
    if (index++ / 2 == first / 2) entries.push_back({{"type", "file"}, {"path", name}});
  }
  Reply reply{.body = entries.dump()};
  if (first + 2 < index)
    reply.headers["Link"] =
        fmt::format(R"(<{}{}&cursor={}>; rel="next")", url_, path.substr(0, cursor), first + 2);
  return reply;
}

MockHub::Reply MockHub::answer(const Request& request) {
  const std::lock_guard lock(mutex_);
  requests_.push_back(request);
  Reply reply{404, {{"X-Error-Code", "EntryNotFound"}}};
  if (request.path.starts_with("/api/")) reply = answer_api(request.path);
  const size_t revision = request.path.find("/resolve/") + std::strlen("/resolve/");
  const auto file = contents_.files.find(request.path.substr(request.path.find('/', revision) + 1));
  if (file != contents_.files.end()) {
    reply = {request.first_byte > 0 ? 206 : 200,
             {{"ETag", etag_of(file->first, file->second)}},
             file->second.substr(request.first_byte)};
  }
  if (reply.status == 206) {
    reply.headers["Content-Range"] = fmt::format("bytes {}-{}/{}", request.first_byte,
                                                 file->second.size() - 1, file->second.size());
  }
  reply.headers["X-Repo-Commit"] = contents_.commit;
  if (contents_.tamper) contents_.tamper(request, reply);
  return reply;
}

void MockHub::serve() {
  std::vector<int> ignored;
  for (int connection = 0; (connection = ::accept(socket_, nullptr, nullptr)) >= 0;) {
    const Request request = read_request(connection);
    const Reply reply = answer(request);
    if (reply.status == 0) {
      ignored.push_back(connection);
      continue;
    }
    std::string text = fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n",
                                   reply.status, reply.body.size());
    for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
    text += "\r\n";
    if (request.method != "HEAD") text += reply.body.substr(0, reply.sent_bytes);
    ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);
    ::close(connection);
  }
  for (const int connection : ignored) ::close(connection);
}

}  // namespace shardtune::test
