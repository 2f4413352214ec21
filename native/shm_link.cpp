// A link through shared memory. Its socket carries no data: a byte on it wakes a sleeping peer,
// and its end tells that the peer is gone.
//
// Each direction has a small ring of records. A record holds a header or a short body itself, and
// names the slot that holds a slice of a long body. The slots belong to both directions: whoever
// has read one keeps it, and fills it next. Its lines are then already in that core's cache, which
// halves the traffic between the cores. A side that gathers more than it needs gives some back.

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <system_error>

#include "copier.h"
#include "link.h"

namespace ringway {
namespace {

constexpr size_t kRingBytes = 64 << 10;
constexpr size_t kSlotBytes = 32 << 10;
constexpr size_t kShortBody = 4 << 10;
constexpr size_t kMostSlots = 64;  // The bits in Channel::returned.

struct Record {
  uint32_t inline_bytes;  // These follow, from the next line on.
  uint32_t slot_bytes;    // And then these, in the slot.
  uint32_t slot;
};

// One direction. Processors fetch cache lines in pairs, so the fields lie two lines apart.
struct Channel {
  alignas(2 * kLine) std::atomic<uint64_t> written;
  alignas(2 * kLine) std::atomic<uint64_t> consumed;  // Moves by whole records.
  alignas(2 * kLine) std::atomic<uint64_t> returned;  // Slots that the reader has given back.
  alignas(2 * kLine) std::atomic<bool> reader_asleep;
  alignas(2 * kLine) std::atomic<bool> writer_asleep;
  alignas(4096) char ring[kRingBytes];

  char* at(uint64_t position) { return ring + position % kRingBytes; }
};

size_t whole_lines(size_t size) { return (size + kLine - 1) & ~(kLine - 1); }

class ShmLink final : public Link {
 public:
  ShmLink(int fd, int memory, int side) : Link(fd) {
    struct stat file;
    if (fstat(memory, &file) != 0) throw std::system_error(errno, std::generic_category(), "fstat");
    slot_count_ = (file.st_size - shm_file_size(0)) / kSlotBytes;
    if (slot_count_ > kMostSlots) throw std::invalid_argument("a link has 0 to 64 slots");
    void* map = mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (map == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    madvise(map, file.st_size, MADV_DONTFORK);
    channels_ = static_cast<Channel*>(map);
    out_ = channels_ + side;
    in_ = channels_ + 1 - side;
    for (uint32_t slot = side; slot < slot_count_; slot += 2) free_.push_back({slot, false});
  }

  ~ShmLink() override { munmap(channels_, shm_file_size(slot_count_)); }

  size_t write(std::string_view head, std::string_view body) override {
    if (broken_) return 0;
    Record record{};
    if (body.size() > kShortBody) {
      bool all_read = free_.empty() && out_->consumed == written_;
      if (free_.empty()) take_returned();
      // If no slot is on its way back, the ring must serve.
      if (free_.empty() && !all_read) return 0;
      if (!free_.empty()) record.slot_bytes = std::min(body.size(), kSlotBytes);
    }
    size_t wanted = head.size() + (record.slot_bytes ? 0 : std::min(body.size(), kRingBytes / 2));
    if (write_limit_ - written_ < 2 * kLine + wanted) write_limit_ = out_->consumed + kRingBytes;
    size_t room = write_limit_ - written_;
    if (room < 2 * kLine) return 0;
    record.inline_bytes = std::min(wanted, room - kLine);
    if (record.slot_bytes) record.slot = fill_slot(body.substr(0, record.slot_bytes));

    put({reinterpret_cast<const char*>(&record), sizeof record});
    put(head);
    put(body.substr(0, record.inline_bytes - head.size()));
    out_->written = written_;
    wake(out_->reader_asleep);
    bytes_sent_ += record.inline_bytes + record.slot_bytes;
    return record.inline_bytes + record.slot_bytes;
  }

  size_t read(char* into, size_t size) override {
    std::string_view arrived = peek(size);
    if (arrived.empty()) return 0;
    std::memcpy(into, arrived.data(), arrived.size());
    consume(arrived.size());
    return arrived.size();
  }

  std::string_view peek(size_t size) override {
    if (unread_.inline_bytes + unread_.slot_bytes == 0) {
      if (read_ == read_limit_ && read_ == (read_limit_ = in_->written)) return {};
      std::memcpy(&unread_, in_->at(read_), sizeof unread_);
      read_ += kLine;
      slot_offset_ = 0;
    }
    if (unread_.inline_bytes == 0)
      return {slot(unread_.slot) + slot_offset_, std::min<size_t>(size, unread_.slot_bytes)};
    size_t before_wrap = kRingBytes - read_ % kRingBytes;
    return {in_->at(read_), std::min<size_t>({size, unread_.inline_bytes, before_wrap})};
  }

  void consume(size_t size) override {
    if (unread_.inline_bytes > 0) {
      unread_.inline_bytes -= size;
      read_ += whole_lines(size);
    } else {
      slot_offset_ += size;
      if ((unread_.slot_bytes -= size) == 0) keep_slot(unread_.slot);
    }
    if (unread_.inline_bytes + unread_.slot_bytes > 0) return;
    in_->consumed = read_;
    wake(in_->writer_asleep);
  }

  // One side sets its flag and then looks at the counter; the other moves the counter and then
  // looks at the flag. All four are sequentially consistent, so no wake-up is lost.
  pollfd arm(bool reading, bool writing) override {
    if (reading) in_->reader_asleep = true;
    if (writing) out_->writer_asleep = true;
    return {ended_ ? -1 : fd_, POLLIN, 0};
  }

  void disarm(short revents) override {
    in_->reader_asleep.store(false, std::memory_order_relaxed);
    out_->writer_asleep.store(false, std::memory_order_relaxed);
    if (!revents) return;
    char bells[64];
    ssize_t count = recv(fd_, bells, sizeof bells, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) ended_ = broken_ = true;
  }

  bool has_unseen() const override { return in_->written != in_->consumed; }
  bool flushed() const override { return true; }

 private:
  struct FreeSlot {
    uint32_t number;
    bool warm;  // This side was the last to read it.
  };

  char* slot(uint32_t number) {
    return reinterpret_cast<char*>(channels_ + 2) + number * kSlotBytes;
  }

  uint32_t fill_slot(std::string_view bytes) {
    auto [number, warm] = free_.back();
    free_.pop_back();
    if (warm)
      std::memcpy(slot(number), bytes.data(), bytes.size());
    else
      copier_.copy(slot(number), bytes.data(), bytes.size());
    return number;
  }

  void keep_slot(uint32_t number) {
    free_.push_back({number, true});
    for (; free_.size() > slot_count_ / 4; free_.pop_front())
      in_->returned |= uint64_t(1) << free_.front().number;
  }

  void take_returned() {
    if (out_->returned == 0) return;
    for (uint64_t slots = out_->returned.exchange(0); slots; slots &= slots - 1)
      free_.push_back({uint32_t(__builtin_ctzll(slots)), false});
  }

  void put(std::string_view bytes) {
    if (bytes.empty()) return;
    size_t first = std::min(bytes.size(), kRingBytes - written_ % kRingBytes);
    std::memcpy(out_->at(written_), bytes.data(), first);
    if (first < bytes.size()) std::memcpy(out_->ring, bytes.data() + first, bytes.size() - first);
    written_ += whole_lines(bytes.size());
  }

  void wake(std::atomic<bool>& asleep) {
    if (asleep && asleep.exchange(false)) send(fd_, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  Channel *channels_, *out_, *in_;
  size_t slot_count_;
  std::deque<FreeSlot> free_;  // The warmest is last.
  Copier copier_;
  // The limits are the peer's counters as last seen. Looking again costs a cache miss.
  uint64_t written_ = 0, write_limit_ = 0, read_ = 0, read_limit_ = 0;
  Record unread_{};  // What is left of the current record.
  size_t slot_offset_ = 0;
};

}  // namespace

size_t shm_file_size(size_t slots) { return 2 * sizeof(Channel) + slots * kSlotBytes; }

std::unique_ptr<Link> make_shm_link(int fd, int memory, int side) {
  return std::make_unique<ShmLink>(fd, memory, side);
}

}  // namespace ringway
