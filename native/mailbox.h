// Send and receive between two ranks, matched by source and tag in the order they were posted.
//
// A small message goes at once, as a letter, and the receiver holds it until it is wanted. A large
// one, or a small one when the receiver already holds its share, is offered, and goes when
// accepted.
#pragma once

#include <deque>
#include <list>
#include <string>
#include <unordered_map>
#include <vector>

#include "link.h"

namespace ringway {

struct Message : Operation {
  char* data;
  size_t moved = 0;
};
using MessagePtr = std::shared_ptr<Message>;

class Mailbox {
 public:
  Mailbox(int rank, std::vector<Peer>& peers) : rank_(rank), peers_(peers), routes_(peers.size()) {}

  // These four throw Failure: on a mismatch, a peer that is needed and gone, or a peer's notice.
  void send(const MessagePtr& message);
  void receive(const MessagePtr& message);
  // Serves the peers from whom or for whom something is pending.
  bool advance();
  // Serves one peer.
  bool advance(int peer);

  size_t pending() const { return pending_; }
  bool busy() const { return pending_ > 0; }
  bool has_output(int peer) const { return !routes_[peer].outbox.empty(); }
  bool sending() const;
  // Whether the peer's link has ended, and all that came before has been read.
  bool silent(int peer) const { return routes_[peer].silent; }

  // Ends all pending messages, and passes the failure on where a link can take it now.
  void fail(const Failure& failure, bool announce);

 private:
  struct Outgoing {
    Header header;
    MessagePtr message;  // Whose bytes follow, for a letter or data.
    size_t sent = 0;
  };
  struct Arrival {
    int peer;
    Header header;
    std::string body;
  };
  struct Route {
    std::deque<Outgoing> outbox;
    std::unordered_map<uint64_t, MessagePtr> offered, accepted;
    Header header;  // Of the frame that is being read.
    std::string body;
    size_t received = 0;
    size_t awaited = 0;     // Receives posted for this peer and not yet matched.
    uint64_t sequence = 0;  // Of the last send.
    size_t lent = 0;        // Bytes of our letters that the peer may still hold.
    size_t owed = 0;        // Bytes of its letters that we have used and not yet credited.
    bool silent = false;
  };

  bool write(int peer);
  bool read(int peer);
  std::pair<char*, size_t> destination(int peer);
  void dispatch(int peer);
  void arrive(Arrival arrival);
  void match(const MessagePtr& message, const Arrival& arrival);
  void check_reachable(int peer);
  void queue_data(const MessagePtr& message);
  void finish(Message& message);
  size_t& awaited(int peer) { return peer == kNobody ? awaited_any_ : routes_[peer].awaited; }

  int rank_;
  std::vector<Peer>& peers_;
  std::vector<Route> routes_;
  std::list<MessagePtr> posted_;
  std::list<Arrival> unclaimed_;
  size_t pending_ = 0, awaited_any_ = 0;
};

}  // namespace ringway
