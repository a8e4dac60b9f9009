#include "tests/simulation/network.h"

#include "tests/simulation/world.h"

namespace troupe::simulation {
namespace {

constexpr Micros kRetransmitPause = 200 * kMillisecond;
// How long a host keeps trying to deliver for a socket that has been closed.
constexpr Micros kLinger = 5 * kSecond;
// Far above what heartbeats pile up before a time-out ends the link.
constexpr size_t kMaxQueuedMessages = 256;

}  // namespace

void Network::Send(Process& from, const ProcessId& to, Message message, Process* address) {
  std::map<ProcessId, Socket*>& links = links_[from.id()];
  auto found = links.find(to);
  if (found == links.end()) {
    if (address == nullptr) return;
    Socket& near = sockets_.emplace_back();
    Socket& far = sockets_.emplace_back();
    near.owner = &from;
    near.other = &far;
    near.peer = to;
    far.owner = address;
    far.other = &near;
    found = links.emplace(to, &near).first;
  }
  Dice& dice = world_.dice;
  if (dice.Percent(weather.loss_percent)) return;
  if (weather.loses_fragments && message->has_fragment()) return;
  if (dice.Percent(weather.damage_percent)) message = Damaged(message);
  if (dice.Percent(weather.duplicate_percent)) Transmit(*found->second, message);
  Transmit(*found->second, std::move(message));
}

void Network::Disconnect(Process& from, const ProcessId& peer) {
  if (const auto dropped = links_[from.id()].extract(peer)) Close(*dropped.mapped());
}

bool Network::HasLink(const Process& from, const ProcessId& peer) const {
  const auto links = links_.find(from.id());
  return links != links_.end() && links->second.contains(peer);
}

void Network::CloseAll(Process& from) {
  for (Socket& socket : sockets_) {
    if (socket.owner == &from) Close(socket);
  }
  links_.erase(from.id());
}

bool Network::Reaches(Slot a, Slot b) const {
  return a == b ||
         (!isolated_.contains(a) && !isolated_.contains(b) && !cuts_.contains(std::minmax(a, b)));
}

void Network::BreakLink(const Process& process) {
  Socket* socket = AnySocket(process);
  if (socket == nullptr) return;
  for (Socket* end : {socket, socket->other}) {
    for (Packet& packet : end->outgoing) packet.message = nullptr;
    Transmit(*end, nullptr);
  }
}

void Network::BlackHoleLink(const Process& process) {
  Socket* socket = AnySocket(process);
  if (socket == nullptr) return;
  socket->black_hole = true;
  socket->other->black_hole = world_.dice.Percent(50);
}

void Network::Heal() {
  cuts_.clear();
  isolated_.clear();
  weather = {};
}

Message Network::Damaged(const Message& message) {
  if (!message->has_weights() && message->start().weights().empty()) return message;
  const auto copy = std::make_shared<wire::Envelope>(*message);
  const auto which = static_cast<int>(world_.dice.Between(0, 64));
  Damage(copy->has_weights()
             ? *copy->mutable_weights()
             : *copy->mutable_start()->mutable_weights(which % copy->start().weights_size()));
  return copy;
}

void Network::Transmit(Socket& from, Message message) {
  if (from.black_hole) return;
  const Micros delay = world_.dice.Between(50, weather.longest_delay);
  if (from.outgoing.empty()) world_.timeline.After(delay, [this, &from] { Carry(from); });
  from.outgoing.push_back({world_.now() + delay, std::move(message)});
  world_.referee.Require(from.outgoing.size() <= kMaxQueuedMessages, "a link's queue is bounded");
}

// One call is on the timeline for as long as `from` has anything outgoing.
void Network::Carry(Socket& from) {
  Socket& to = *from.other;
  const auto again = [&](Micros delay) {
    world_.timeline.After(delay, [this, &from] { Carry(from); });
  };
  if (!Reaches(from.owner->id().slot, to.owner->id().slot)) {
    if (from.closed_at && world_.now() > *from.closed_at + kLinger) return from.outgoing.clear();
    return again(kRetransmitPause);
  }
  Message message = std::move(from.outgoing.front().message);
  from.outgoing.pop_front();
  if (!from.outgoing.empty()) again(std::max<Micros>(0, from.outgoing.front().due - world_.now()));
  if (to.closed_at || !to.owner->alive()) {
    if (message != nullptr && to.outgoing.empty()) Transmit(to, nullptr);  // A reset.
  } else if (to.owner->loop().paused()) {
    to.owner->loop().Run([this, &to, message] { Receive(to, message); });
  } else {
    Receive(to, message);
  }
}

void Network::Receive(Socket& at, const Message& message) {
  if (at.closed_at) return;
  Process& owner = *at.owner;
  if (message == nullptr) {
    at.closed_at = world_.now();
    if (!at.peer) return;
    links_[owner.id()].erase(*at.peer);
    return owner.Deliver(LinkClosed{*at.peer});
  }
  if (!at.peer) {
    at.peer = FromWire(message->from());
    Disconnect(owner, *at.peer);
    links_[owner.id()].emplace(*at.peer, &at);
  }
  if (world_.verbose) world_.Trace(owner.Name(), " gets ", message->ShortDebugString());
  owner.Deliver(Received{message});
}

// What was sent last may or may not have left the process.
void Network::Close(Socket& socket) {
  if (socket.closed_at) return;
  socket.closed_at = world_.now();
  if (!socket.outgoing.empty() && world_.dice.Percent(50)) socket.outgoing.back().message = nullptr;
  Transmit(socket, nullptr);
}

Network::Socket* Network::AnySocket(const Process& process) {
  const std::map<ProcessId, Socket*>& links = links_[process.id()];
  if (links.empty()) return nullptr;
  return std::next(links.begin(), world_.dice.Between(0, std::ssize(links) - 1))->second;
}

}  // namespace troupe::simulation
