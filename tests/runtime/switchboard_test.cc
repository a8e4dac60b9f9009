#include "runtime/rpc/switchboard.h"

#include <thread>

#include "tests/runtime/endpoint.h"

namespace troupe {
namespace {

constexpr ProcessId kAnn = {{wire::ROLLOUT, 0}, 1};
constexpr ProcessId kBob = {{wire::ROLLOUT, 1}, 1};

// A switchboard on a running loop, whose peers are bare transports.
class SwitchboardTest : public testing::Test {
 protected:
  void TearDown() override {
    loop_.Stop();
    thread_.join();
  }

  template <typename Effect>
  void Perform(const Effect& effect) {
    loop_.Post([this, effect] { board_.Perform(effect); });
  }

  bool HasLink(const ProcessId& peer) {
    Mailbox<bool> answer;
    loop_.Post([&] { answer.Put(board_.HasLink(peer)); });
    return answer.Take();
  }

  std::shared_ptr<Link> CallAs(const ProcessId& id, Endpoint& caller) {
    std::shared_ptr<Link> link = caller.transport->Dial(address_);
    link->Send(Serialized(Numbered(0, 0, id)));
    EXPECT_EQ(FromWire(received_.Take()->from()), id);
    return link;
  }

  Mailbox<Message> received_;
  Mailbox<ProcessId> closed_;
  EventLoop loop_;
  Switchboard board_{
      loop_,
      JobOptions(),
      {.on_message = [this](const Received& received) { received_.Put(received.message); },
       .on_closed = [this](const LinkClosed& closed, const auto&) { closed_.Put(closed.peer); }}};
  const std::string address_ = Must(board_.Listen(std::string(kLoopback)));
  std::thread thread_{[this] { loop_.Run(); }};
  Endpoint first_;
  Endpoint second_;
};

TEST_F(SwitchboardTest, AnswersEachCallerOnItsOwnLink) {
  CallAs(kAnn, first_);
  CallAs(kBob, second_);
  const Message shared = Numbered(3);
  Perform(Send{kAnn, Numbered(1)});
  Perform(Send{kBob, Numbered(2)});
  Perform(Send{kAnn, shared});
  Perform(Send{kBob, shared});
  for (const int number : {1, 3}) EXPECT_EQ(first_.arrivals.Take().message->epoch(), number);
  for (const int number : {2, 3}) EXPECT_EQ(second_.arrivals.Take().message->epoch(), number);
}

TEST_F(SwitchboardTest, DropsWhatHasNoLinkAndNoAddress) {
  Perform(Send{kAnn, Numbered(1)});
  EXPECT_FALSE(HasLink(kAnn));
  CallAs(kAnn, first_);
  Perform(Send{kAnn, Numbered(2)});
  EXPECT_EQ(first_.arrivals.Take().message->epoch(), 2);
}

TEST_F(SwitchboardTest, DialsOnceAndAgainAfterALoss) {
  const std::string address = first_.Listen();
  for (int round = 0; round < 2; ++round) {
    Perform(Send{kAnn, Numbered(1), address});
    Perform(Send{kAnn, Numbered(2), address});
    const std::shared_ptr<Link> link = first_.arrivals.Take().link;
    EXPECT_EQ(first_.arrivals.Take().link, link);
    link->Send(Serialized(Numbered(3, 0, kAnn)));
    EXPECT_EQ(received_.Take()->epoch(), 3);
    link->Close();
    EXPECT_EQ(closed_.Take(), kAnn);
    EXPECT_FALSE(HasLink(kAnn));
  }
}

TEST_F(SwitchboardTest, ReportsADialThatFails) {
  const std::string released = Endpoint().Listen();
  Perform(Send{kAnn, Numbered(1), released});
  EXPECT_EQ(closed_.Take(), kAnn);
}

TEST_F(SwitchboardTest, ANewLinkQuietlyReplacesTheOld) {
  CallAs(kAnn, first_);
  const std::shared_ptr<Link> link = CallAs(kAnn, second_);
  EXPECT_FALSE(first_.closures.Take().ok());
  Perform(Send{kAnn, Numbered(1)});
  EXPECT_EQ(second_.arrivals.Take().message->epoch(), 1);
  link->Send(Serialized(Numbered(2, 0, kAnn)));
  EXPECT_EQ(received_.Take()->epoch(), 2);
  EXPECT_TRUE(HasLink(kAnn));
  EXPECT_EQ(closed_.size(), 0);
}

TEST_F(SwitchboardTest, IncarnationsAreDifferentPeers) {
  const ProcessId reborn = {kAnn.slot, kAnn.incarnation + 1};
  const std::shared_ptr<Link> old = CallAs(kAnn, first_);
  CallAs(reborn, second_);
  old->Close();
  EXPECT_EQ(closed_.Take(), kAnn);
  EXPECT_TRUE(HasLink(reborn));
}

TEST_F(SwitchboardTest, NothingFollowsADisconnect) {
  const std::shared_ptr<Link> link = CallAs(kAnn, first_);
  // Whatever is sent meanwhile reaches the loop behind the Disconnect.
  Mailbox<bool> go;
  loop_.Post([&] { go.Take(); });
  Perform(Disconnect{kAnn});
  for (int i = 0; i < 100; ++i) link->Send(Serialized(Numbered(i, 0, kAnn)));
  second_.transport->Dial(address_)->Send(Serialized(Numbered(7, 0, kBob)));
  go.Put(true);
  EXPECT_FALSE(first_.closures.Take().ok());
  EXPECT_EQ(FromWire(received_.Take()->from()), kBob);
  EXPECT_FALSE(HasLink(kAnn));
  EXPECT_EQ(received_.size() + closed_.size(), 0);
}

TEST_F(SwitchboardTest, HangsUpWhenAnotherProcessAnswers) {
  Perform(Send{kAnn, Numbered(1), first_.Listen()});
  first_.arrivals.Take().link->Send(Serialized(Numbered(2, 0, kBob)));
  EXPECT_EQ(closed_.Take(), kAnn);
  EXPECT_FALSE(HasLink(kBob));
  EXPECT_EQ(received_.size(), 0);
}

}  // namespace
}  // namespace troupe
