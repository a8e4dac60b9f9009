#pragma once

#include <array>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "runtime/protocol/messages.h"
#include "tests/simulation/timeline.h"

namespace troupe::simulation {

class Process;
struct World;

// The Switchboards of all processes, and the wires between them. Each slot has a host of its own.
class Network {
 public:
  // Beyond what TCP would ever do, but for the delay and the damage.
  struct Weather {
    int loss_percent = 0;
    int duplicate_percent = 0;
    int damage_percent = 0;        // Of the messages that carry weights.
    bool loses_fragments = false;  // All of them, as a link does that cannot carry large messages.
    Micros longest_delay = kMillisecond;
  };

  explicit Network(World& world) : world_(world) {}

  // `address` is who listens where `from` would dial, if anybody ever did.
  void Send(Process& from, const ProcessId& to, Message message, Process* address);
  void Disconnect(Process& from, const ProcessId& peer);
  bool HasLink(const Process& from, const ProcessId& peer) const;
  void CloseAll(Process& from);

  // A cut holds back what is sent across it, and tells neither end.
  void Cut(Slot a, Slot b) { cuts_.insert(std::minmax(a, b)); }
  void Mend(Slot a, Slot b) { cuts_.erase(std::minmax(a, b)); }
  void Isolate(Slot host) { isolated_.insert(host); }
  void Rejoin(Slot host) { isolated_.erase(host); }
  bool Reaches(Slot a, Slot b) const;

  // Each picks one link of `process`. A break loses what is in flight, and both ends hear of it. A
  // black hole swallows all that is ever sent on that link, though a new one would work.
  void BreakLink(const Process& process);
  void BlackHoleLink(const Process& process);

  void Heal();

  Weather weather;

 private:
  struct Packet {
    Micros due;
    Message message;  // Null for the end of the stream.
  };

  // One end of a link.
  struct Socket {
    Process* owner = nullptr;
    Socket* other = nullptr;
    std::optional<ProcessId> peer;  // Unknown to the listener until the first message.
    std::optional<Micros> closed_at;
    bool black_hole = false;
    std::deque<Packet> outgoing;
  };

  Message Damaged(const Message& message);
  void Transmit(Socket& from, Message message);
  void Carry(Socket& from);
  void Receive(Socket& at, const Message& message);
  void Close(Socket& socket);
  Socket* AnySocket(const Process& process);

  World& world_;
  std::deque<Socket> sockets_;
  std::map<ProcessId, std::map<ProcessId, Socket*>> links_;  // By owner, then by peer.
  std::set<std::pair<Slot, Slot>> cuts_;
  std::set<Slot> isolated_;
};

}  // namespace troupe::simulation
