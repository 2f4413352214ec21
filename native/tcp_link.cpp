// A link through a stream socket.

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "link.h"

namespace ringway {
namespace {

// Data to be reduced lands in a buffer that stays in cache. Other data goes straight to its place.
constexpr size_t kBufferBytes = 256 << 10;
// Asking for this much at least brings a header and a small body in one system call.
constexpr size_t kReadAhead = 8 << 10;

class TcpLink final : public Link {
 public:
  using Link::Link;

  size_t write(std::string_view head, std::string_view body) override {
    iovec parts[] = {{const_cast<char*>(head.data()), head.size()},
                     {const_cast<char*>(body.data()), body.size()}};
    msghdr message{};
    message.msg_iov = parts;
    message.msg_iovlen = 2;
    ssize_t sent = sendmsg(fd_, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) {
      broken_ |= errno != EAGAIN && errno != EINTR;
      return 0;
    }
    bytes_sent_ += sent;
    return sent;
  }

  size_t read(char* into, size_t size) override {
    if (start_ == stop_ && size >= kReadAhead) return receive(into, size);
    if (start_ == stop_) fill(size);
    size = std::min(size, stop_ - start_);
    std::memcpy(into, buffer_.get() + start_, size);
    start_ += size;
    return size;
  }

  std::string_view peek(size_t size) override {
    if (stop_ - start_ < std::min(size, kLine)) fill(size);  // Perhaps less than one element.
    return {buffer_.get() + start_, std::min(size, stop_ - start_)};
  }

  void consume(size_t size) override { start_ += size; }

  bool batches() const override { return true; }

  void wake_after(size_t size) override {
    int mark = int(size - std::min(size - 1, stop_ - start_));
    if (mark != mark_) setsockopt(fd_, SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark);
    mark_ = mark;
  }

  pollfd arm(bool reading, bool writing) override {
    short events = (reading && !ended_ ? POLLIN : 0) | (writing && !broken_ ? POLLOUT : 0);
    return {events ? fd_ : -1, events, 0};
  }

  void disarm(short) override {}
  bool has_unseen() const override { return start_ != stop_; }

  // Closing a socket with unread input resets it, and drops what the peer has not acknowledged.
  bool flushed() const override {
    int queued = 0;
    return ended_ || broken_ || ioctl(fd_, SIOCOUTQ, &queued) != 0 || queued == 0;
  }

 private:
  void fill(size_t size) {
    std::memmove(buffer_.get(), buffer_.get() + start_, stop_ - start_);
    stop_ -= start_;
    start_ = 0;
    stop_ += receive(buffer_.get() + stop_, std::clamp(size, kReadAhead, kBufferBytes) - stop_);
  }

  size_t receive(char* into, size_t size) {
    ssize_t count = recv(fd_, into, size, MSG_DONTWAIT);
    if (count > 0) return count;
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) ended_ = broken_ = true;
    return 0;
  }

  std::unique_ptr<char[]> buffer_{new char[kBufferBytes]};  // Uninitialised: unused pages are free.
  size_t start_ = 0, stop_ = 0;
  int mark_ = 1;
};

}  // namespace

std::unique_ptr<Link> make_tcp_link(int fd) { return std::make_unique<TcpLink>(fd); }

}  // namespace ringway
