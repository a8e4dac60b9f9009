#include "runtime/rpc/switchboard.h"

namespace troupe {

Switchboard::Switchboard(EventLoop& loop, TransportOptions options, Handlers handlers)
    : handlers_(std::move(handlers)) {
  options.on_message = [this, &loop](const std::shared_ptr<Link>& link, Message message) {
    loop.Post([this, link, message = std::move(message)] { OnMessage(link, message); });
  };
  options.on_closed = [this, &loop](const std::shared_ptr<Link>& link, const absl::Status& cause) {
    loop.Post([this, link, cause] { OnClosed(link, cause); });
  };
  transport_ = Transport::Create(std::move(options));
}

void Switchboard::Perform(const Send& send) {
  auto found = links_.find(send.to);
  if (found == links_.end()) {
    if (send.address.empty()) return;
    found = links_.emplace(send.to, transport_->Dial(send.address)).first;
    peers_.emplace(found->second, send.to);
  }
  if (send.message != last_message_) {
    last_message_ = send.message;
    last_parcel_ = Wrap(*send.message);
  }
  found->second->Send(last_parcel_);
}

void Switchboard::Perform(const Disconnect& disconnect) {
  if (const auto dropped = links_.extract(disconnect.peer)) dropped.mapped()->Close();
}

void Switchboard::OnMessage(const std::shared_ptr<Link>& link, Message message) {
  const ProcessId sender = FromWire(message->from());
  const auto [entry, is_new] = peers_.emplace(link, sender);
  if (is_new) {
    Perform(Disconnect{sender});
    links_.emplace(sender, link);
  }
  // A port can pass to another of the job's processes between its announcement and the dial.
  if (entry->second != sender) return link->Close();
  const auto current = links_.find(sender);
  if (current != links_.end() && current->second == link) {
    handlers_.on_message({std::move(message)});
  }
}

void Switchboard::OnClosed(const std::shared_ptr<Link>& link, const absl::Status& cause) {
  const auto entry = peers_.extract(link);
  if (!entry) return;
  const auto current = links_.find(entry.mapped());
  if (current == links_.end() || current->second != link) return;
  links_.erase(current);
  handlers_.on_closed({entry.mapped()}, cause);
}

}  // namespace troupe
