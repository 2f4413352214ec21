// Runs one rank's schedule. ringway/_collectives/schedules/model.py says what a schedule means.
#pragma once

#include <optional>
#include <vector>

#include "link.h"
#include "reduce.h"

namespace ringway {

constexpr int kSelf = -2;  // As the source of a step: copy the operand.

// In round i, up to `piece` bytes from `start + i * stride`, cut off at `stop`. A negative buffer
// is a slot of scratch memory, which takes its length from the span and does not move.
struct Span {
  int buffer = 0;
  size_t start = 0, stop = 0;
};

struct Step {
  int to = kNobody;
  Span send;
  int from = kNobody;
  Span into;
  std::optional<Span> operand;  // Reduced with what arrives.
  int divisor = 1;
};

struct Plan {
  Signature signature;
  std::vector<Step> steps;
  size_t piece, stride, rounds, itemsize;
  size_t buffers, scratch_slots;
  Kernel kernel;
};

// Some rounds of a plan, on given buffers.
struct Collective : Operation {
  std::shared_ptr<const Plan> plan;
  std::vector<uintptr_t> buffers;
  size_t first_round, last_round;
};

// Sends and receives each go through the steps in order, at their own pace. Either one stops only
// at the very bytes that the other has yet to deal with, so data is forwarded as it arrives.
class Runner {
 public:
  explicit Runner(std::vector<Peer>& peers) : peers_(peers) {}

  void begin(Collective& collective);
  // Moves a slice each way, if it can. Throws Failure if a peer made another call.
  bool advance();
  bool finished() const { return out_.step == steps_ && in_.step == steps_; }

  // The ranks whose links held up the last `advance`, or kNobody.
  int blocked_writing() const { return out_.blocked_on; }
  int blocked_reading() const { return in_.blocked_on; }
  // While it is blocked reading: the bytes of that message that are still to come.
  size_t expected() { return kLine + at(in_.step).in.size - in_.done; }

 private:
  static constexpr size_t kWindow = 15;  // The most steps by which one cursor leads the other.

  struct Move {
    int peer;
    char* data;
    size_t size;
    size_t length;  // Of the whole span, which is what the header states.
  };
  struct Resolved {
    Move out, in;
    const char* operand;
    int divisor;
  };
  struct Cursor {
    size_t step = 0;
    size_t done = 0;  // Bytes of the step's header and body.
    int blocked_on = kNobody;
    size_t body_done() const { return done > kLine ? done - kLine : 0; }
  };

  const Resolved& at(size_t step);
  Move locate(int peer, const Span& span, size_t round);
  size_t clear_until(const Move& move, size_t from, const Cursor& other, size_t other_end,
                     Move Resolved::* side);
  Header header_for(const Move& move) const;
  bool push();
  bool pull();
  bool pull_header(const Move& move);
  size_t pull_body(const Resolved& step, size_t from, size_t until);

  std::vector<Peer>& peers_;
  Collective* collective_ = nullptr;
  size_t steps_ = 0, resolved_ = 0;
  std::array<Resolved, kWindow + 1> window_{};
  Cursor out_, in_;
  Header arrived_;
  std::vector<char> scratch_;
};

}  // namespace ringway
