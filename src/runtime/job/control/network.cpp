#include "runtime/job/control/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/random.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <sstream>
#include <thread>
#include <utility>  // before Asio 1.74, which uses std::exchange without it

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "parallel/environment.h"

namespace shardtune::control {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kProofBytes = 32;  // 128 bits, in hexadecimal
constexpr size_t kMostStrangers = 64;
constexpr size_t kMostQueued = 64;
constexpr std::chrono::seconds kPatiencePerAddress{15};

// The ranks of a job run one build on one architecture, so both of these travel as they lie.
struct Greeting {
  std::array<char, kProofBytes> proof;
  int64_t rank;
};

struct Header {
  Kind kind;
  uint32_t text_bytes;
  int64_t number;
  Pulse pulse;
};

template <typename Plain>
std::string bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string frame_of(const Message& message) {
  const std::string text = message.text.substr(0, kLongestText);
  const auto text_bytes = static_cast<uint32_t>(text.size());
  return bytes_of(Header{message.kind, text_bytes, message.number, message.pulse}) + text;
}

std::string random_token() {
  std::array<uint8_t, kProofBytes> bytes{};
  if (::getrandom(bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    fail("cannot draw the job's token: {}", std::strerror(errno));
  }
  std::string token;
  for (const uint8_t byte : bytes) token += fmt::format("{:02x}", byte);
  return token;
}

Greeting greeting_from(int64_t rank, const std::string& token) {
  Greeting greeting{.rank = rank};
  token.copy(greeting.proof.data(), kProofBytes, rank == 0 ? 0 : kProofBytes);
  return greeting;
}

// Takes the same time wherever the first wrong byte is.
bool is_genuine(const Greeting& greeting, const std::string& token) {
  const Greeting expected = greeting_from(greeting.rank, token);
  int difference = 0;
  for (size_t i = 0; i < kProofBytes; ++i) difference |= greeting.proof[i] ^ expected.proof[i];
  return difference == 0;
}

// The host's name comes first: it is what the site's own tools use.
std::vector<std::string> own_addresses() {
  if (const std::string chosen = environment_text("SHARDTUNE_CONTROL_ADDRESS"); !chosen.empty()) {
    return {chosen};
  }
  std::vector<std::string> addresses{host_name()};
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return addresses;
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    if ((each->ifa_flags & IFF_UP) == 0 || (each->ifa_flags & IFF_LOOPBACK) != 0) continue;
    const in_addr address = reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr;
    addresses.push_back(asio::ip::address_v4(ntohl(address.s_addr)).to_string());
  }
  ::freeifaddrs(list);
  return addresses;
}

// Rank 0 holds a socket for every rank, which can pass the usual limit of 1,024.
void allow_open_files(rlim_t count) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return;
  limit.rlim_cur = std::min(count, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// One connection, which its pending operations keep alive.
class Link : public std::enable_shared_from_this<Link> {
 public:
  explicit Link(tcp::socket socket) : socket_(std::move(socket)) {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
  }

  // `then` learns whether all the bytes came.
  void read(void* to, size_t bytes, std::function<void(bool)> then) {
    asio::async_read(socket_, asio::buffer(to, bytes),
                     [self = shared_from_this(), then = std::move(then)](error_code error, size_t) {
                       then(!error);
                     });
  }

  // What a frozen peer leaves unread must not pile up here; its silence will end the job.
  void write(std::string bytes) {
    if (outbox_.size() >= kMostQueued) return;
    outbox_.push_back(std::move(bytes));
    if (outbox_.size() == 1) write_next();
  }

  void close() {
    error_code ignored;
    socket_.close(ignored);
  }

  Greeting greeting{};
  Header header{};
  std::string text;

 private:
  void write_next() {
    asio::async_write(socket_, asio::buffer(outbox_.front()),
                      [self = shared_from_this()](error_code error, size_t) {
                        self->outbox_.pop_front();
                        if (!error && !self->outbox_.empty()) self->write_next();
                      });
  }

  tcp::socket socket_;
  std::deque<std::string> outbox_;
};

}  // namespace

std::string Invitation::encode() const {
  return fmt::format("{} {} {}", token, port, join(addresses, " "));
}

Invitation Invitation::decode(const std::string& text) {
  std::istringstream words(text);
  Invitation invitation;
  words >> invitation.token >> invitation.port;
  for (std::string address; words >> address;) invitation.addresses.push_back(address);
  return invitation;
}

class Network::State {
 public:
  State(int rank, int size) : rank_(rank), links_(size) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    io_.stop();
    if (thread_.joinable()) thread_.join();
  }

  Invitation listen(bool one_host) {
    allow_open_files(2 * links_.size() + kMostStrangers + 1024);
    const auto address = one_host ? asio::ip::address_v4::loopback() : asio::ip::address_v4::any();
    acceptor_ = tcp::acceptor(io_, tcp::endpoint(address, 0));
    token_ = random_token();
    accept();
    return {.token = token_,
            .port = acceptor_.local_endpoint().port(),
            .addresses = one_host ? std::vector{address.to_string()} : own_addresses()};
  }

  void connect(const Invitation& invitation) {
    token_ = invitation.token;
    for (const std::string& address : invitation.addresses) {
      error_code ignored;
      const std::string port = std::to_string(invitation.port);
      for (const auto& found : tcp::resolver(io_).resolve(
               tcp::v4(), address, port, tcp::resolver::numeric_service, ignored)) {
        if (greet(found.endpoint())) return listen_to(0);
      }
    }
    fail(
        "cannot reach rank 0 on port {} of {}; allow TCP between the job's nodes, or set "
        "SHARDTUNE_CONTROL_ADDRESS to an address of rank 0's node that the others can reach",
        invitation.port, join(invitation.addresses));
  }

  void start(Handlers handlers) {
    handlers_ = std::move(handlers);
    tick();
    io_.restart();
    thread_ = std::thread([this] { io_.run(); });
  }

  void send(int rank, Message message) {
    asio::post(io_, [this, rank, message = std::move(message)] {
      if (rank == rank_) {
        handlers_.on_message(rank, message);
      } else if (links_[rank]) {
        links_[rank]->write(frame_of(message));
      }
    });
  }

 private:
  void tick() {
    timer_.expires_after(kTick);
    timer_.async_wait([this](error_code) {
      handlers_.on_tick();
      tick();
    });
  }

  // Runs on the caller's thread, before the network's own has started.
  bool greet(const tcp::endpoint& endpoint) {
    tcp::socket socket(io_);
    std::shared_ptr<Link> link;
    socket.async_connect(endpoint, [&](error_code error) {
      if (error || !socket.is_open()) return;
      link = std::make_shared<Link>(std::move(socket));
      link->write(bytes_of(greeting_from(rank_, token_)));
      link->read(&link->greeting, sizeof(Greeting), [&](bool whole) {
        if (whole && link->greeting.rank == 0 && is_genuine(link->greeting, token_))
          links_[0] = link;
      });
    });
    io_.restart();
    io_.run_for(kPatiencePerAddress);
    if (links_[0]) return true;

    error_code ignored;
    socket.close(ignored);
    if (link) link->close();
    io_.restart();
    io_.run();  // the cancelled handlers refer to this frame
    links_[0] = nullptr;
    return false;
  }

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!error) {
        const auto link = std::make_shared<Link>(std::move(socket));
        strangers_.push_back(link);
        if (strangers_.size() > links_.size() + kMostStrangers) strangers_.front()->close();
        link->read(&link->greeting, sizeof(Greeting), [this, link](bool whole) {
          std::erase(strangers_, link);
          if (whole) admit(link);
        });
      }
      accept();
    });
  }

  void admit(const std::shared_ptr<Link>& link) {
    const int64_t rank = link->greeting.rank;
    if (!is_genuine(link->greeting, token_) || rank < 1 || rank >= std::ssize(links_) ||
        links_[rank]) {
      log::debug("closed a connection to the control port that is not from this job");
      return;
    }
    links_[rank] = link;
    link->write(bytes_of(greeting_from(0, token_)));
    listen_to(static_cast<int>(rank));
  }

  void listen_to(int rank) {
    Link& link = *links_[rank];
    link.read(&link.header, sizeof(Header), [this, &link, rank](bool has_header) {
      if (!has_header || link.header.text_bytes > kLongestText) return lose(rank);
      link.text.resize(link.header.text_bytes);
      link.read(link.text.data(), link.text.size(), [this, &link, rank](bool has_text) {
        if (!has_text) return lose(rank);
        handlers_.on_message(rank,
                             {link.header.kind, link.header.number, link.header.pulse, link.text});
        listen_to(rank);
      });
    });
  }

  void lose(int rank) {
    links_[rank]->close();
    handlers_.on_lost(rank);
  }

  int rank_;
  std::string token_;
  Handlers handlers_;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_};
  asio::steady_timer timer_{io_};
  std::vector<std::shared_ptr<Link>> links_;     // by rank
  std::deque<std::shared_ptr<Link>> strangers_;  // not yet proven, oldest first
  std::thread thread_;
};

Network::Network(int rank, int size) : state_(std::make_unique<State>(rank, size)) {}
Network::~Network() = default;

Invitation Network::listen(bool one_host) { return state_->listen(one_host); }
void Network::connect(const Invitation& invitation) { state_->connect(invitation); }
void Network::start(Handlers handlers) { state_->start(std::move(handlers)); }
void Network::send(int rank, Message message) { state_->send(rank, std::move(message)); }

}  // namespace shardtune::control
