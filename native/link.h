// A stream of bytes to one other rank and back, over shared memory or TCP. No call blocks.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <memory>
#include <string_view>

#include "message.h"

namespace ringway {

// Callers may cut a message only at multiples of kLine from its start, or where the link itself
// cut it. That lets shared memory keep every message aligned, to be reduced where it lies.
class Link {
 public:
  explicit Link(int fd) : fd_(fd) {}
  Link(const Link&) = delete;
  virtual ~Link() { close(fd_); }

  // Sends as much of `head` and then of `body` as fits. Returns the number of bytes taken.
  virtual size_t write(std::string_view head, std::string_view body) = 0;
  // Copies up to `size` bytes that have arrived. Returns their number.
  virtual size_t read(char* into, size_t size) = 0;
  // Shows up to `size` bytes that have arrived, which stay until they are consumed.
  virtual std::string_view peek(size_t size) = 0;
  virtual void consume(size_t size) = 0;

  // Whether `wake_after` has any effect.
  virtual bool batches() const { return false; }
  // From now on, poll() need not report fewer unread bytes than this.
  virtual void wake_after(size_t) {}

  // To sleep: arm, try once more to read or write, poll what `arm` returned, then disarm.
  virtual pollfd arm(bool reading, bool writing) = 0;
  virtual void disarm(short revents) = 0;
  // Whether bytes have arrived that poll() will not report.
  virtual bool has_unseen() const = 0;
  // Whether all that was written would still reach the peer if this process ended now.
  virtual bool flushed() const = 0;

  // After a read that gave nothing: whether nothing will ever come.
  bool ended() const { return ended_; }
  // Whether the peer will never see what is written.
  bool broken() const { return broken_; }
  int fd() const { return fd_; }
  uint64_t bytes_sent() const { return bytes_sent_; }

 protected:
  int fd_;
  bool ended_ = false;
  bool broken_ = false;
  uint64_t bytes_sent_ = 0;
};

// Both take over the connected socket `fd`. The two ends of a shared-memory link map the same
// file `memory`, which starts as zeros, as sides 0 and 1.
std::unique_ptr<Link> make_tcp_link(int fd);
std::unique_ptr<Link> make_shm_link(int fd, int memory, int side);

// The size of the file for a shared-memory link with up to 64 slots of 32 KiB.
size_t shm_file_size(size_t slots);

// Collectives and mail have a link each, so that neither can hold up the other.
struct Peer {
  std::unique_ptr<Link> bulk, mail;
};

// Sends what is left of a message, of whose header and body `sent` bytes have gone.
inline size_t write_rest(Link& link, const Header& header, std::string_view body, size_t sent) {
  if (sent >= kLine) return link.write({}, body.substr(sent - kLine));
  return link.write({reinterpret_cast<const char*>(&header) + sent, kLine - sent}, body);
}

}  // namespace ringway
