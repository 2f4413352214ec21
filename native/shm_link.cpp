// A link through two rings in shared memory. Its socket carries no data: a byte on it wakes a
// sleeping peer, and its end tells that the peer is gone.

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "copier.h"
#include "link.h"

namespace ringway {
namespace {

// The most that moves before the peer is told, so that it can work on one slice during the next.
constexpr size_t kSlice = 32 << 10;
constexpr size_t kControlBytes = 4096;

// Processors fetch cache lines in pairs, so the fields lie two lines apart.
struct Control {
  alignas(2 * kLine) std::atomic<uint64_t> written;
  alignas(2 * kLine) std::atomic<uint64_t> consumed;
  alignas(2 * kLine) std::atomic<bool> reader_asleep;
  alignas(2 * kLine) std::atomic<bool> writer_asleep;
};
static_assert(2 * sizeof(Control) <= kControlBytes);

struct Ring {
  Control* control;
  char* data;
  uint64_t position = 0;  // How far this side has come.
  uint64_t limit = 0;     // How far it may go, as last seen. Looking again costs a cache miss.
};

size_t whole_lines(size_t size) { return (size + kLine - 1) & ~(kLine - 1); }

class ShmLink final : public Link {
 public:
  ShmLink(int fd, int memory, int side) : Link(fd) {
    struct stat file;
    if (fstat(memory, &file) != 0) throw std::system_error(errno, std::generic_category(), "fstat");
    capacity_ = (file.st_size - kControlBytes) / 2;
    if (size_t(file.st_size) < shm_file_size(2 * kLine) || capacity_ & (capacity_ - 1))
      throw std::invalid_argument("a ring's capacity must be a power of two, at least 128");
    map_ = mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (map_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    madvise(map_, file.st_size, MADV_DONTFORK);
    auto ring = [&](int index) {
      return Ring{static_cast<Control*>(map_) + index,
                  static_cast<char*>(map_) + kControlBytes + index * capacity_};
    };
    out_ = ring(side);
    in_ = ring(1 - side);
  }

  ~ShmLink() override { munmap(map_, shm_file_size(capacity_)); }

  size_t write(std::string_view head, std::string_view body) override {
    size_t wanted = head.size() + std::min(body.size(), kSlice);
    if (out_.limit - out_.position < wanted) out_.limit = out_.control->consumed + capacity_;
    size_t size = std::min<size_t>(wanted, out_.limit - out_.position);
    if (size == 0 || broken_) return 0;
    put(head);
    put(body.substr(0, size - head.size()));
    out_.control->written = out_.position;
    wake(out_.control->reader_asleep);
    bytes_sent_ += size;
    return size;
  }

  size_t read(char* into, size_t size) override {
    std::string_view arrived = peek(size);
    if (arrived.empty()) return 0;
    std::memcpy(into, arrived.data(), arrived.size());
    consume(arrived.size());
    return arrived.size();
  }

  std::string_view peek(size_t size) override {
    if (in_.limit == in_.position) in_.limit = in_.control->written;
    size_t offset = in_.position & (capacity_ - 1);
    size_t arrived = in_.limit - in_.position;
    return {in_.data + offset, std::min({size, arrived, capacity_ - offset, kSlice})};
  }

  void consume(size_t size) override {
    in_.position += whole_lines(size);
    in_.control->consumed = in_.position;
    wake(in_.control->writer_asleep);
  }

  // One side sets its flag and then looks at the counter; the other moves the counter and then
  // looks at the flag. All four are sequentially consistent, so no wake-up is lost.
  pollfd arm(bool reading, bool writing) override {
    if (reading) in_.control->reader_asleep = true;
    if (writing) out_.control->writer_asleep = true;
    return {ended_ ? -1 : fd_, POLLIN, 0};
  }

  void disarm(short revents) override {
    in_.control->reader_asleep.store(false, std::memory_order_relaxed);
    out_.control->writer_asleep.store(false, std::memory_order_relaxed);
    if (!revents) return;
    char bells[64];
    ssize_t count = recv(fd_, bells, sizeof bells, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) ended_ = broken_ = true;
  }

  bool has_unseen() const override { return in_.control->written != in_.position; }
  bool flushed() const override { return true; }

 private:
  void put(std::string_view bytes) {
    if (bytes.empty()) return;
    size_t offset = out_.position & (capacity_ - 1);
    size_t first = std::min(bytes.size(), capacity_ - offset);
    copier_.copy(out_.data + offset, bytes.data(), first);
    if (first < bytes.size()) copier_.copy(out_.data, bytes.data() + first, bytes.size() - first);
    out_.position += whole_lines(bytes.size());
  }

  void wake(std::atomic<bool>& asleep) {
    if (asleep && asleep.exchange(false)) send(fd_, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void* map_;
  size_t capacity_;
  Ring out_{}, in_{};
  Copier copier_;
};

}  // namespace

size_t shm_file_size(size_t capacity) { return kControlBytes + 2 * capacity; }

std::unique_ptr<Link> make_shm_link(int fd, int memory, int side) {
  return std::make_unique<ShmLink>(fd, memory, side);
}

}  // namespace ringway
