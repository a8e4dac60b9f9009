// Times two processes that talk over loopback, and prints one number.
//
//   wire_bench ring FLOATS                       seconds an all-reduce
//   wire_bench fragments ENVS STEPS OBSERVED     bytes a second, from Trajectories to Trajectories
//   wire_bench protobuf|raw                      bytes a second of a bare gRPC stream
//   wire_bench untuned                           the first of those, with malloc's defaults

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <boost/align/aligned_allocator.hpp>
#include <csignal>
#include <iostream>
#include <semaphore>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "runtime/base/stopwatch.h"
#include "runtime/collective/ring.h"
#include "runtime/data/fragment.h"
#include "runtime/process/exit.h"
#include "runtime/protocol/messages.h"
#include "runtime/rpc/heap.h"
#include "runtime/rpc/switchboard.h"

namespace troupe {
namespace {

constexpr double kWarmUpSeconds = 0.2;
constexpr double kSeconds = 1;
constexpr char kHost[] = "127.0.0.1";

[[noreturn]] void Answer(double figure) {
  std::cout << figure << '\n' << std::flush;
  ExitProcess(absl::OkStatus());
}

// Whether this is the child, which dies with its parent.
bool Fork() {
  if (fork() != 0) return false;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return true;
}

// gRPC does not survive a fork, so the receiver listens only afterwards.
class AddressPipe {
 public:
  AddressPipe() { CHECK_EQ(pipe(ends_.data()), 0); }
  void Put(const std::string& address) {
    CHECK_GT(write(ends_[1], address.data(), address.size()), 0);
  }
  std::string Take() {
    std::array<char, 256> address{};
    CHECK_GT(read(ends_[0], address.data(), address.size() - 1), 0);
    return address.data();
  }

 private:
  std::array<int, 2> ends_{};
};

// Ends the process with the rate, once it has counted for long enough.
class Meter {
 public:
  void Add(int64_t bytes) {
    bytes_ += bytes;
    if (warm_ && stopwatch_.Seconds() > kSeconds) Answer(bytes_ / stopwatch_.Seconds());
    if (warm_ || stopwatch_.Seconds() < kWarmUpSeconds) return;
    warm_ = true;
    bytes_ = 0;
    stopwatch_.Lap();
  }

 private:
  Stopwatch stopwatch_;
  int64_t bytes_ = 0;
  bool warm_ = false;
};

void TimeRing(int64_t floats) {
  const std::array listeners = {*RingListener::Open(kHost), *RingListener::Open(kHost)};
  const int rank = Fork() ? 1 : 0;
  const auto ring =
      listeners[rank]->NewRing({.addresses = {listeners[0]->address(), listeners[1]->address()},
                                .rank = rank,
                                .token = "t"});
  CHECK_OK(ring->Connect());
  // As a device's buffers and PyTorch's are.
  std::vector<float, boost::alignment::aligned_allocator<float, 64>> values(floats);
  CHECK_OK(ring->AllReduce(values));
  const Stopwatch stopwatch;
  for (int64_t rounds = 1; ring->AllReduce(values).ok(); ++rounds) {
    if (rank == 0 && stopwatch.Seconds() > kSeconds) Answer(stopwatch.Seconds() / rounds);
  }
}

int64_t DenseBytes(const Trajectories& t) {
  const size_t floats =
      t.observations.size() + t.actions.size() + t.log_probs.size() + t.rewards.size();
  return floats * sizeof(float) + t.terminated.size() + t.truncated.size();
}

// As at lag 1: two fragments may be under way, and the learner answers each.
void TimeFragments(int64_t envs, int64_t steps, int64_t observed) {
  wire::Spaces spaces;
  spaces.set_observation_size(observed);
  spaces.set_action_choices(2);
  Trajectories trajectories(spaces, steps, {0, envs});
  TransportOptions options = {.credentials = NewCredentials(),
                              .max_bulk_bytes = 1 << 30,
                              .on_message = {},
                              .on_closed = {}};
  const ProcessId learner = {{wire::POLICY, 0}, 1};
  const ProcessId rollout = {{wire::ROLLOUT, 0}, 1};
  AddressPipe pipe;
  const bool sends = Fork();
  const std::string address = sends ? pipe.Take() : "";
  EventLoop loop;
  std::optional<Switchboard> board;
  std::optional<Meter> meter;
  const auto send = [&] {
    const auto envelope = NewEnvelope(rollout, 1);
    PackFragment(trajectories, trajectories.envs, *envelope->mutable_fragment());
    board->Perform(Send{learner, envelope, address});
  };
  const auto receive = [&](const Received& received) {
    if (sends) return send();
    if (!received.message->has_fragment()) return;
    CHECK_OK(UnpackFragment(received.message->fragment(), trajectories));
    board->Perform(Send{rollout, NewEnvelope(learner, 1)});
    (meter ? *meter : meter.emplace()).Add(DenseBytes(trajectories));
  };
  board.emplace(loop, std::move(options),
                Switchboard::Handlers{receive, [&](auto&&...) { loop.Stop(); }});
  if (!sends) pipe.Put(*board->Listen(kHost));
  for (int i = 0; sends && i < 2; ++i) loop.Post(send);
  loop.Run();
}

// With `parses`, each message is a protobuf with one field of bytes. Without, nothing reads them.
class BareReader final : public grpc::ServerGenericBidiReactor {
 public:
  explicit BareReader(bool parses) : parses_(parses) { StartRead(&buffer_); }
  void OnReadDone(bool ok) override {
    CHECK(ok);
    meter_.Add(buffer_.Length());
    if (parses_)
      CHECK(grpc::SerializationTraits<wire::Tensor>::Deserialize(&buffer_, &tensor_).ok());
    StartRead(&buffer_);
  }
  void OnDone() override {}

 private:
  const bool parses_;
  grpc::ByteBuffer buffer_;
  wire::Tensor tensor_;
  Meter meter_;
};

class BareWriter final : public grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit BareWriter(bool serialises) : serialises_(serialises) {
    tensor_.mutable_data()->assign(1 << 20, 'x');
  }
  void OnWriteDone(bool ok) override {
    if (!ok) return;
    const grpc::Slice slice(tensor_.data().data(), tensor_.data().size(),
                            grpc::Slice::STATIC_SLICE);
    buffer_ = serialises_ ? grpc::ByteBuffer() : grpc::ByteBuffer(&slice, 1);
    if (bool own = false; serialises_)
      CHECK(grpc::SerializationTraits<wire::Tensor>::Serialize(tensor_, &buffer_, &own).ok());
    StartWrite(&buffer_);
  }

 private:
  const bool serialises_;
  grpc::ByteBuffer buffer_;
  wire::Tensor tensor_;
};

void TimeBareStream(bool protobuf) {
  AddressPipe pipe;
  std::binary_semaphore never(0);
  if (Fork()) {
    const std::string address = pipe.Take();
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    grpc::GenericStubCallback stub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
    grpc::ClientContext context;
    BareWriter writer(protobuf);
    stub.PrepareBidiStreamingCall(&context, "/bare/stream", {}, &writer);
    writer.OnWriteDone(true);
    writer.StartCall();
    never.acquire();
  }
  struct Service : grpc::CallbackGenericService {
    grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
      return new BareReader(parses);
    }
    bool parses = false;
  } service;
  service.parses = protobuf;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(JoinAddress(kHost, 0), grpc::InsecureServerCredentials(), &port);
  builder.RegisterCallbackGenericService(&service);
  const auto server = builder.BuildAndStart();
  pipe.Put(JoinAddress(kHost, port));
  never.acquire();
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  const std::string_view kind = argc > 1 ? argv[1] : "";
  std::vector<int64_t> sizes;
  for (int i = 2; i < argc; ++i) CHECK(absl::SimpleAtoi(argv[i], &sizes.emplace_back()));
  if (kind == "ring" && sizes.size() == 1) troupe::TimeRing(sizes[0]);
  if (kind == "fragments" && sizes.size() == 3) troupe::TimeFragments(sizes[0], sizes[1], sizes[2]);
  if (kind == "protobuf" || kind == "raw") troupe::KeepFreedMemory();
  if (kind == "protobuf" || kind == "untuned" || kind == "raw")
    troupe::TimeBareStream(kind != "raw");
  return 1;
}
