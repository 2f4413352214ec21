#include "collective.h"

#include <algorithm>
#include <cstring>

namespace ringway {

constexpr size_t kCopySlice = 256 << 10;

void Runner::begin(Collective& collective) {
  const Plan& plan = *collective.plan;
  collective_ = &collective;
  steps_ = (collective.last_round - collective.first_round) * plan.steps.size();
  resolved_ = 0;
  out_ = in_ = {};
  scratch_.resize(std::max(scratch_.size(), plan.scratch_slots * plan.piece));
}

bool Runner::advance() {
  out_.blocked_on = in_.blocked_on = kNobody;
  bool pushed = push();
  return pull() || pushed;
}

const Runner::Resolved& Runner::at(size_t index) {
  for (const auto& steps = collective_->plan->steps; resolved_ <= index; ++resolved_) {
    const Step& step = steps[resolved_ % steps.size()];
    size_t round = collective_->first_round + resolved_ / steps.size();
    window_[resolved_ % window_.size()] = {
        locate(step.to, step.send, round), locate(step.from, step.into, round),
        step.operand ? locate(step.from, *step.operand, round).data : nullptr, step.divisor};
  }
  return window_[index % window_.size()];
}

Runner::Move Runner::locate(int peer, const Span& span, size_t round) {
  const Plan& plan = *collective_->plan;
  size_t start = span.start + round * plan.stride;
  size_t size = start < span.stop ? std::min(plan.piece, span.stop - start) : 0;
  // An empty message goes in the first round only, where it serves to compare the ranks' calls.
  if (peer == kNobody || (size == 0 && round > 0)) return {kNobody, nullptr, 0, 0};
  char* data = size == 0 ? nullptr
               : span.buffer < 0
                   ? scratch_.data() + (-span.buffer - 1) * plan.piece
                   : reinterpret_cast<char*>(collective_->buffers[span.buffer] + start);
  return {peer, data, size, span.stop - span.start};
}

// How far `move` may go on from byte `from`, given what the other cursor has yet to do.
size_t Runner::clear_until(const Move& move, size_t from, const Cursor& other, size_t other_end,
                           Move Resolved::* side) {
  size_t until = move.size;
  for (size_t step = other.step; step < other_end && from < until; ++step) {
    const Move& theirs = at(step).*side;
    const char* start = theirs.data + (step == other.step ? other.body_done() : 0);
    const char* stop = theirs.data + theirs.size;
    if (start < stop && start < move.data + until && move.data + from < stop)
      until = start > move.data ? (start - move.data) & ~(kLine - 1) : 0;
  }
  return std::max(from, until);
}

Header Runner::header_for(const Move& move) const {
  Header header = collective_->header;
  header.length = move.length;
  return header;
}

bool Runner::push() {
  bool moved = false;
  for (; out_.step < steps_ && out_.step < in_.step + kWindow; ++out_.step, out_.done = 0) {
    const Move& move = at(out_.step).out;
    if (move.peer != kNobody) {
      // A bare header has no data to hold it back, yet it vouches for all earlier steps.
      if (move.size == 0 && in_.step < out_.step) return moved;
      size_t from = out_.body_done();
      size_t until = clear_until(move, from, in_, out_.step, &Resolved::in);
      if (until == from && from < move.size) return moved;
      size_t sent =
          write_rest(*peers_[move.peer].bulk, header_for(move), {move.data, until}, out_.done);
      if (sent == 0) out_.blocked_on = move.peer;
      out_.done += sent;
      if (out_.done < kLine + move.size) return moved || sent > 0;
    }
    moved = true;
  }
  return moved;
}

bool Runner::pull() {
  bool moved = false;
  for (; in_.step < steps_ && in_.step < out_.step + kWindow; ++in_.step, in_.done = 0) {
    const Resolved& step = at(in_.step);
    if (step.in.peer != kNobody) {
      if (in_.done < kLine) moved |= pull_header(step.in);
      if (in_.done < kLine) return moved;
      size_t from = in_.body_done();
      size_t until = clear_until(step.in, from, out_, in_.step + 1, &Resolved::out);
      size_t received = until > from ? pull_body(step, from, until) : 0;
      if (until > from && received == 0) in_.blocked_on = step.in.peer;
      in_.done += received;
      if (in_.done < kLine + step.in.size) return moved || received > 0;
      if (received > 0) {  // The next send may be waiting for just these bytes.
        ++in_.step, in_.done = 0;
        return true;
      }
    }
    moved = true;
  }
  return moved;
}

bool Runner::pull_header(const Move& move) {
  if (move.peer == kSelf) {
    in_.done = kLine;
    return true;
  }
  Link& link = *peers_[move.peer].bulk;
  size_t received = link.read(reinterpret_cast<char*>(&arrived_) + in_.done, kLine - in_.done);
  if (received == 0) in_.blocked_on = move.peer;
  in_.done += received;
  if (in_.done == kLine) {
    Header expected = header_for(move);
    if (std::memcmp(&arrived_, &expected, kLine) != 0)
      throw Failure{Cause::kMismatch, move.peer, expected, arrived_};
  }
  return received > 0;
}

size_t Runner::pull_body(const Resolved& step, size_t from, size_t until) {
  char* into = step.in.data + from;
  size_t size = until - from;
  if (step.in.peer == kSelf) {
    if (step.in.data == step.operand) return size;
    size = std::min(size, kCopySlice);
    std::memmove(into, step.operand + from, size);
    return size;
  }
  Link& link = *peers_[step.in.peer].bulk;
  if (!step.operand) return link.read(into, size);
  const Plan& plan = *collective_->plan;
  std::string_view arrived = link.peek(size);
  size = arrived.size() & ~(plan.itemsize - 1);
  if (size == 0) return 0;
  plan.kernel(into, step.operand + from, arrived.data(), size, step.divisor);
  link.consume(size);
  return size;
}

}  // namespace ringway
