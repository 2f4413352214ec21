// What ranks say to each other, and how an operation ends.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace ringway {

constexpr size_t kLine = 64;  // A cache line.
constexpr int kNobody = -1;

// Describes a call: its kind, dtype, length and so on. Python writes it; the engine compares it.
using Signature = std::array<char, 40>;

enum class Frame : uint32_t {
  kCollective,  // A piece of a collective follows.
  kLetter,      // A small message follows, whole.
  kOffer,       // The sender has a large message.
  kAccept,      // The receiver has a buffer for the offer numbered `sequence`.
  kData,        // `length` bytes of an accepted message follow.
  kCredit,      // The receiver no longer holds `length` bytes of letters.
  kNotice,      // A Failure follows.
};

// Opens every message.
struct Header {
  Signature signature{};
  uint64_t sequence = 0;
  uint64_t length = 0;
  int32_t tag = 0;
  Frame frame = Frame::kCollective;
};
static_assert(sizeof(Header) == kLine);

enum class Cause : int32_t { kMismatch, kGone, kTimeout, kInterrupted, kAborted, kClosed };

// The first thing that went wrong in a group. Its reporter passes it on to all other ranks.
struct Failure {
  Cause cause = Cause::kAborted;
  int32_t peer = kNobody;  // The rank that disagreed, went away or was awaited.
  Header ours{};           // What the reporter was doing.
  Header theirs{};         // What the peer sent in its place, for a mismatch.
  double seconds = 0;      // How long the reporter waited, for a timeout.
  int32_t reporter = kNobody;
  int32_t padding = 0;
};

enum class State { kPending, kDone, kFailed };

// A collective, a send or a receive. Once it is no longer pending, its buffers are not touched.
struct Operation {
  std::atomic<State> state{State::kPending};
  Header header;
  int peer = kNobody;  // For a send or a receive. A receive from any rank learns it on a match.
  std::chrono::steady_clock::time_point ended;  // On Linux, this is Python's monotonic clock.

  bool pending() const { return state.load(std::memory_order_acquire) == State::kPending; }
  void end(State outcome) {
    ended = std::chrono::steady_clock::now();
    state.store(outcome, std::memory_order_release);
  }
};

}  // namespace ringway
