#include "mailbox.h"

#include <algorithm>
#include <cstring>

namespace ringway {
namespace {

constexpr size_t kLetterBytes = 64 << 10;
constexpr size_t kCreditBytes = 4 << 20;  // Of letters that one rank holds for another.
constexpr size_t kDataBytes = 1 << 20;    // A frame's worth, after which other frames get a turn.

bool wants(const Message& receive, int peer, const Header& header) {
  return (receive.peer == kNobody || receive.peer == peer) && receive.header.tag == header.tag;
}

Header control(Frame frame, uint64_t sequence, uint64_t length) {
  return {{}, sequence, length, 0, frame};
}

}  // namespace

void Mailbox::send(const MessagePtr& message) {
  Header& header = message->header;
  Route& route = routes_[message->peer];
  header.sequence = ++route.sequence;
  header.frame = Frame::kLetter;
  ++pending_;
  if (message->peer == rank_) {
    arrive({rank_, header, std::string(message->data, message->data + header.length)});
    return finish(*message);
  }
  if (header.length <= kLetterBytes && route.lent < kCreditBytes) {
    route.lent += kLine + header.length;
    route.outbox.push_back({header, message});
  } else {
    header.frame = Frame::kOffer;
    route.offered[header.sequence] = message;
    route.outbox.push_back({header, nullptr});
  }
}

void Mailbox::receive(const MessagePtr& message) {
  ++pending_;
  message->header.frame = Frame::kAccept;
  auto found = std::find_if(unclaimed_.begin(), unclaimed_.end(), [&](const Arrival& arrival) {
    return wants(*message, arrival.peer, arrival.header);
  });
  if (found == unclaimed_.end()) {
    posted_.push_back(message);
    ++awaited(message->peer);
  } else {
    match(message, *found);
    unclaimed_.erase(found);
  }
}

bool Mailbox::advance() {
  bool moved = false;
  size_t silent = 0;
  for (int peer = 0; busy() && peer < int(routes_.size()); ++peer) {
    const Route& route = routes_[peer];
    if (peer != rank_ && (awaited_any_ || route.awaited || !route.outbox.empty() ||
                          !route.offered.empty() || !route.accepted.empty()))
      moved |= advance(peer);
    silent += route.silent;
  }
  if (awaited_any_ && silent > 0 && silent + 1 == routes_.size()) {
    for (const MessagePtr& message : posted_)
      if (message->peer == kNobody) throw Failure{Cause::kGone, kNobody, message->header};
  }
  return moved;
}

bool Mailbox::advance(int peer) {
  size_t before = pending_;
  bool moved = write(peer);
  if (pending_ < before) return true;  // Someone waits for that send, and reading costs time.
  if (read(peer)) {
    write(peer);
    return true;
  }
  routes_[peer].silent = peers_[peer].mail->ended();
  if (routes_[peer].silent) check_reachable(peer);
  return moved;
}

void Mailbox::check_reachable(int peer) {
  Route& route = routes_[peer];
  auto needed_by = [peer](const MessagePtr& message) {
    if (message && message->peer == peer) throw Failure{Cause::kGone, peer, message->header};
  };
  for (const auto& message : posted_) needed_by(message);
  for (const auto& outgoing : route.outbox) needed_by(outgoing.message);
  for (const auto& entry : route.offered) needed_by(entry.second);
  for (const auto& entry : route.accepted) needed_by(entry.second);
  route.outbox.clear();
}

bool Mailbox::write(int peer) {
  auto& outbox = routes_[peer].outbox;
  bool moved = false;
  while (!outbox.empty()) {
    Outgoing& next = outbox.front();
    std::string_view body;
    if (next.message) body = {next.message->data + next.message->moved, next.header.length};
    size_t sent = write_rest(*peers_[peer].mail, next.header, body, next.sent);
    moved |= sent > 0;
    next.sent += sent;
    if (next.sent < kLine + body.size()) break;
    MessagePtr message = std::move(next.message);
    outbox.pop_front();
    if (!message) continue;
    message->moved += body.size();
    if (message->moved == message->header.length)
      finish(*message);
    else
      queue_data(message);
  }
  return moved;
}

void Mailbox::queue_data(const MessagePtr& message) {
  size_t size = std::min<size_t>(kDataBytes, message->header.length - message->moved);
  routes_[message->peer].outbox.push_back(
      {control(Frame::kData, message->header.sequence, size), message});
}

bool Mailbox::read(int peer) {
  Route& route = routes_[peer];
  Link& link = *peers_[peer].mail;
  size_t before = route.received;
  if (route.received < kLine)
    route.received += link.read(reinterpret_cast<char*>(&route.header) + before, kLine - before);
  if (route.received < kLine) return route.received > before;
  auto [data, size] = destination(peer);
  if (size_t done = route.received - kLine; done < size)
    route.received += link.read(data + done, size - done);
  if (route.received < kLine + size) return route.received > before;
  route.received = 0;
  dispatch(peer);
  return true;
}

// Where the body of the frame that is being read belongs.
std::pair<char*, size_t> Mailbox::destination(int peer) {
  Route& route = routes_[peer];
  const Header& header = route.header;
  if (header.frame == Frame::kData) {
    auto found = route.accepted.find(header.sequence);
    Message* message = found == route.accepted.end() ? nullptr : found->second.get();
    if (message && header.length <= message->header.length - message->moved)
      return {message->data + message->moved, header.length};
  } else if (header.frame != Frame::kLetter && header.frame != Frame::kNotice) {
    return {nullptr, 0};
  } else if (header.length <= kLetterBytes) {
    route.body.resize(header.length);
    return {route.body.data(), header.length};
  }
  throw Failure{Cause::kGone, peer};  // The stream is corrupt.
}

void Mailbox::dispatch(int peer) {
  Route& route = routes_[peer];
  const Header& header = route.header;
  switch (header.frame) {
    case Frame::kLetter:
    case Frame::kOffer:
      return arrive({peer, header, std::move(route.body)});
    case Frame::kAccept:
      if (auto offer = route.offered.extract(header.sequence)) return queue_data(offer.mapped());
      break;
    case Frame::kData: {
      Message& message = *route.accepted[header.sequence];
      message.moved += header.length;
      if (message.moved < message.header.length) return;
      finish(message);
      route.accepted.erase(header.sequence);
      return;
    }
    case Frame::kCredit:
      route.lent -= header.length;
      return;
    case Frame::kNotice:
      if (Failure failure; header.length == sizeof failure) {
        std::memcpy(&failure, route.body.data(), sizeof failure);
        throw failure;
      }
      break;
    case Frame::kCollective:
      break;
  }
  throw Failure{Cause::kGone, peer};  // The stream is corrupt.
}

void Mailbox::arrive(Arrival arrival) {
  auto found = std::find_if(posted_.begin(), posted_.end(), [&](const MessagePtr& message) {
    return wants(*message, arrival.peer, arrival.header);
  });
  if (found == posted_.end()) return unclaimed_.push_back(std::move(arrival));
  --awaited((*found)->peer);
  match(*found, arrival);
  posted_.erase(found);
}

void Mailbox::match(const MessagePtr& message, const Arrival& arrival) {
  const Header& header = arrival.header;
  if (header.signature != message->header.signature || header.length != message->header.length)
    throw Failure{Cause::kMismatch, arrival.peer, message->header, header};
  message->peer = arrival.peer;
  Route& route = routes_[arrival.peer];
  if (header.frame == Frame::kOffer) {
    route.accepted[header.sequence] = message;
    route.outbox.push_back({control(Frame::kAccept, header.sequence, 0), nullptr});
    return;
  }
  std::copy(arrival.body.begin(), arrival.body.end(), message->data);
  finish(*message);
  if (arrival.peer != rank_ && (route.owed += kLine + header.length) >= kCreditBytes / 4) {
    route.outbox.push_back({control(Frame::kCredit, 0, route.owed), nullptr});
    route.owed = 0;
  }
}

void Mailbox::finish(Message& message) {
  --pending_;
  message.end(State::kDone);
}

bool Mailbox::sending() const {
  return std::any_of(routes_.begin(), routes_.end(), [](const Route& route) {
    return !route.offered.empty() ||
           std::any_of(route.outbox.begin(), route.outbox.end(),
                       [](const Outgoing& outgoing) { return outgoing.message != nullptr; });
  });
}

void Mailbox::fail(const Failure& failure, bool announce) {
  for (int peer = 0; peer < int(routes_.size()); ++peer) {
    Route& route = routes_[peer];
    bool between_frames = route.outbox.empty() || route.outbox.front().sent == 0;
    if (announce && between_frames && peers_[peer].mail)
      write_rest(*peers_[peer].mail, control(Frame::kNotice, 0, sizeof failure),
                 {reinterpret_cast<const char*>(&failure), sizeof failure}, 0);
    for (auto& outgoing : route.outbox)
      if (outgoing.message) outgoing.message->end(State::kFailed);
    for (auto& entry : route.offered) entry.second->end(State::kFailed);
    for (auto& entry : route.accepted) entry.second->end(State::kFailed);
    route = {};
  }
  for (auto& message : posted_) message->end(State::kFailed);
  posted_.clear();
  unclaimed_.clear();
  pending_ = awaited_any_ = 0;
}

}  // namespace ringway
