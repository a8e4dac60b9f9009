#include "runtime/rpc/transport.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/grpcpp.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <set>

#include "absl/log/log.h"
#include "absl/strings/strip.h"
#include "runtime/base/status.h"
#include "runtime/base/stopwatch.h"
#include "runtime/protocol/messages.h"
#include "runtime/rpc/heap.h"

namespace troupe {
namespace {

constexpr std::string_view kMethod = "/troupe.Wire/Link";
constexpr std::string_view kTlsPrefix = "tls:";
constexpr size_t kChunkBytes = 1 << 20;
constexpr double kSignOfLifeSeconds = 0.05;

// A chunk's first byte.
enum Mark : char { kMore = 0, kLast = 1, kBulk = 2 };

// What a transport's links share with it.
class Registry {
 public:
  explicit Registry(TransportOptions options) : options_(std::move(options)) {}

  const TransportOptions& options() const { return options_; }

  void Add(std::shared_ptr<Link> link) {
    const std::scoped_lock lock(mutex_);
    links_.insert(std::move(link));
  }

  void Remove(const std::shared_ptr<Link>& link) {
    const std::scoped_lock lock(mutex_);
    links_.erase(link);
    removed_.notify_all();
  }

  void CloseAll() {
    std::unique_lock lock(mutex_);
    const std::set<std::shared_ptr<Link>> open = links_;
    lock.unlock();
    for (const auto& link : open) link->Close();
    lock.lock();
    removed_.wait(lock, [this] { return links_.empty(); });
  }

 private:
  const TransportOptions options_;
  std::mutex mutex_;
  std::condition_variable removed_;
  std::set<std::shared_ptr<Link>> links_;  // Guarded by mutex_. Keeps each alive until it is done.
};

// The framing and queueing that both ends of a stream share.
template <typename Reactor>
class Stream : public Reactor, public Link, public std::enable_shared_from_this<Link> {
 public:
  explicit Stream(Registry& registry) : registry_(registry) {}

  void Send(Parcel parcel) final {
    const std::scoped_lock lock(mutex_);
    if (ended_) return;
    // One message may always wait, so that only a backlog closes a link.
    queued_bytes_ += std::ssize(*parcel.envelope);
    if (!queue_.empty() && queued_bytes_ > registry_.options().max_queued_bytes) {
      return End(absl::ResourceExhaustedError("the peer does not read what it is sent"));
    }
    queue_.push_back(std::move(parcel));
    if (queue_.size() == 1) WriteChunk();
  }

  void Close() final { Fail(absl::CancelledError("closed here")); }

  void OnWriteDone(bool ok) final {
    const std::scoped_lock lock(mutex_);
    if (!ok || ended_) return;  // The pending read fails too, and ends the stream.
    if (written_ == Piece().size()) {
      written_ = 0;
      ++piece_;
    }
    if (piece_ > queue_.front().bulk.size()) {
      queued_bytes_ -= std::ssize(*queue_.front().envelope);
      piece_ = 0;
      queue_.pop_front();
    }
    if (!queue_.empty()) WriteChunk();
  }

  void OnReadDone(bool ok) final {
    if (!ok) return Fail(absl::OkStatus());
    if (const std::scoped_lock lock(mutex_); ended_) return;
    if (const absl::Status status = TakeChunk(); !status.ok()) {
      LOG_EVERY_N_SEC(WARNING, 1) << "Dropped a connection: " << status.message();
      return Fail(status);
    }
    Read();
  }

 protected:
  // Ends the call. It runs once, under the lock, and no operation starts after it. An OK `reason`
  // means that the other side ended it.
  virtual void Hangup(const absl::Status& reason) = 0;

  void Read() {
    const std::scoped_lock lock(mutex_);
    if (!ended_) this->StartRead(&incoming_);
  }

  void Fail(const absl::Status& reason) {
    const std::scoped_lock lock(mutex_);
    if (!ended_) End(reason);
  }

  void Retire(const absl::Status& call_status) {
    const std::shared_ptr<Link> self = shared_from_this();
    std::unique_lock lock(mutex_);
    const absl::Status status = reason_.ok() ? call_status : reason_;
    lock.unlock();
    registry_.options().on_closed(self, status);
    registry_.Remove(self);
  }

 private:
  void End(const absl::Status& reason) {
    ended_ = true;
    reason_ = reason;
    queue_.clear();
    Hangup(reason);
  }

  std::string_view Piece() {
    Parcel& parcel = queue_.front();
    return piece_ == 0 ? std::string_view(*parcel.envelope) : parcel.bulk[piece_ - 1].Flatten();
  }

  void WriteChunk() {
    const std::string_view piece = Piece();
    const size_t length = std::min(kChunkBytes, piece.size() - written_);
    const char mark = piece_ > 0 ? kBulk : written_ + length == piece.size() ? kLast : kMore;
    // gRPC may read the slice after the queue has been cleared.
    auto* owner = new Parcel{queue_.front().envelope};
    if (piece_ > 0) owner->bulk = {queue_.front().bulk[piece_ - 1]};
    const grpc::Slice slices[] = {
        grpc::Slice(&mark, 1),
        grpc::Slice(
            const_cast<char*>(piece.data()) + written_, length,
            [](void* parcel) { delete static_cast<Parcel*>(parcel); }, owner)};
    written_ += length;
    outgoing_ = grpc::ByteBuffer(slices, 2);
    this->StartWrite(&outgoing_);
  }

  absl::Status TakeChunk() {
    const auto slices = std::make_shared<std::vector<grpc::Slice>>();
    if (incoming_.Length() == 0 || !incoming_.Dump(slices.get()).ok()) {
      return absl::InvalidArgumentError("a message is empty");
    }
    const int64_t limit = registry_.options().max_message_bytes;
    if (assembled_.size() + incoming_.Length() - 1 > static_cast<size_t>(limit)) {
      return absl::ResourceExhaustedError(absl::StrCat("a message is over ", limit, " bytes"));
    }
    const bool in_bulk = unwrapper_.wants_bulk();
    std::optional<char> mark;
    for (const grpc::Slice& slice : *slices) {
      std::string_view bytes(reinterpret_cast<const char*>(slice.begin()), slice.size());
      if (!mark && !bytes.empty()) {
        mark = bytes.front();
        bytes.remove_prefix(1);
      }
      if (in_bulk) {
        TROUPE_RETURN_IF_ERROR(unwrapper_.Add(bytes, slices));
      } else {
        assembled_.append(bytes);
      }
    }
    if (in_bulk ? mark != kBulk : mark != kMore && mark != kLast) {
      return absl::InvalidArgumentError("a message is malformed");
    }
    if (mark == kMore) return absl::OkStatus();
    if (mark == kLast) {
      TROUPE_RETURN_IF_ERROR(unwrapper_.Begin(assembled_, registry_.options().max_bulk_bytes));
      assembled_.clear();
      since_sign_.Lap();
    }
    if (!unwrapper_.wants_bulk()) {
      registry_.options().on_message(shared_from_this(), unwrapper_.Take());
    } else if (since_sign_.Seconds() > kSignOfLifeSeconds) {
      since_sign_.Lap();
      const wire::Envelope& coming = unwrapper_.peek();
      registry_.options().on_message(shared_from_this(),
                                     NewEnvelope(FromWire(coming.from()), coming.epoch()));
    }
    return absl::OkStatus();
  }

  Registry& registry_;
  // Used by the one pending read alone.
  grpc::ByteBuffer incoming_;
  std::string assembled_;
  Unwrapper unwrapper_;
  Stopwatch since_sign_;

  std::mutex mutex_;  // Guards all below.
  std::deque<Parcel> queue_;
  int64_t queued_bytes_ = 0;
  size_t piece_ = 0;    // Of the queue's front: its envelope, and then each bulk.
  size_t written_ = 0;  // Of that piece.
  grpc::ByteBuffer outgoing_;
  bool ended_ = false;
  absl::Status reason_;
};

class ClientStream final
    : public Stream<grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  using Stream::Stream;

  void Start(const std::shared_ptr<grpc::Channel>& channel, const TransportOptions& options) {
    context_.AddMetadata("troupe-protocol", absl::StrCat(options.protocol_version));
    context_.AddMetadata("troupe-token", options.credentials.token);
    grpc::GenericStubCallback(channel).PrepareBidiStreamingCall(&context_, std::string(kMethod), {},
                                                                this);
    AddHold();  // Send starts writes from outside any reaction.
    Read();
    StartCall();
  }

  void OnDone(const grpc::Status& status) override {
    Retire(status.ok() ? absl::UnavailableError("the peer hung up")
                       : absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                                      status.error_message()));
  }

 private:
  void Hangup(const absl::Status& reason) override {
    if (!reason.ok()) context_.TryCancel();
    RemoveHold();
  }

  grpc::ClientContext context_;
};

class ServerStream final : public Stream<grpc::ServerGenericBidiReactor> {
 public:
  ServerStream(Registry& registry, grpc::GenericCallbackServerContext& context)
      : Stream(registry), context_(context) {}

  void Start() { Read(); }
  void OnCancel() override { Fail(absl::OkStatus()); }
  void OnDone() override { Retire(absl::UnavailableError("the peer hung up")); }

 private:
  void Hangup(const absl::Status& reason) override {
    // A status would queue behind whatever a frozen peer has not read.
    if (!reason.ok()) context_.TryCancel();
    Finish(grpc::Status::CANCELLED);
  }

  grpc::GenericCallbackServerContext& context_;
};

class Refusal final : public grpc::ServerGenericBidiReactor {
 public:
  explicit Refusal(const grpc::Status& status) { Finish(status); }
  void OnDone() override { delete this; }
};

class GrpcTransport final : public Transport, private grpc::CallbackGenericService {
 public:
  explicit GrpcTransport(TransportOptions options) : registry_(std::move(options)) {}

  ~GrpcTransport() override {
    if (server_ != nullptr) server_->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC));
    registry_.CloseAll();
  }

  absl::StatusOr<std::string> Listen(const std::string& host) override {
    const bool tls = !IsLoopback(host);
    const Credentials& credentials = registry_.options().credentials;
    grpc::SslServerCredentialsOptions ssl;
    ssl.pem_key_cert_pairs.push_back({credentials.private_key_pem, credentials.certificate_pem});
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort(
        JoinAddress(host, 0),
        tls ? grpc::SslServerCredentials(ssl) : grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.SetMaxReceiveMessageSize(kChunkBytes + 1);
    builder.RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr || port == 0) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", host, "; name one of this host's addresses"));
    }
    return absl::StrCat(tls ? kTlsPrefix : "", JoinAddress(ReachableName(host), port));
  }

  std::shared_ptr<Link> Dial(const std::string& address) override {
    std::string_view target = address;
    const bool tls = absl::ConsumePrefix(&target, kTlsPrefix);
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // A shared connection would keep a dead link's back-off, or its dead socket.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetMaxReceiveMessageSize(kChunkBytes + 1);
    grpc::SslCredentialsOptions ssl;
    ssl.pem_root_certs = registry_.options().credentials.certificate_pem;
    if (tls) arguments.SetSslTargetNameOverride(std::string(kCertificateName));
    auto stream = std::make_shared<ClientStream>(registry_);
    registry_.Add(stream);
    stream->Start(
        grpc::CreateCustomChannel(
            absl::StrCat("dns:///", target),
            tls ? grpc::SslCredentials(ssl) : grpc::InsecureChannelCredentials(), arguments),
        registry_.options());
    return stream;
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    if (const grpc::Status status = Admit(*context); !status.ok()) {
      LOG_EVERY_N_SEC(WARNING, 1) << "Refused " << context->peer() << ": "
                                  << status.error_message();
      return new Refusal(status);
    }
    auto stream = std::make_shared<ServerStream>(registry_, *context);
    stream->Start();
    registry_.Add(stream);
    return stream.get();
  }

  grpc::Status Admit(const grpc::GenericCallbackServerContext& context) const {
    const auto header = [&](const char* name) {
      const auto found = context.client_metadata().find(name);
      if (found == context.client_metadata().end()) return std::string_view();
      return std::string_view(found->second.data(), found->second.size());
    };
    const TransportOptions& options = registry_.options();
    if (!SameSecret(header("troupe-token"), options.credentials.token)) {
      return {grpc::UNAUTHENTICATED, "the job's token is missing or wrong"};
    }
    if (context.method() != kMethod ||
        header("troupe-protocol") != absl::StrCat(options.protocol_version)) {
      return {grpc::FAILED_PRECONDITION,
              absl::StrCat("this job speaks protocol ", options.protocol_version,
                           "; run the same build of Troupe in every process")};
    }
    return grpc::Status::OK;
  }

  Registry registry_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

std::unique_ptr<Transport> Transport::Create(TransportOptions options) {
  KeepFreedMemory();
  return std::make_unique<GrpcTransport>(std::move(options));
}

}  // namespace troupe
