// Node 0, which has the run while it trains.

#include <atomic>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/process/event_loop.h"
#include "runtime/rpc/address.h"
#include "runtime/store/run_files.h"
#include "runtime/store/run_status.h"
#include "runtime/store/store_service.h"
#include "tools/job/interrupts.h"
#include "tools/remote/crew.h"
#include "tools/remote/errand.h"
#include "tools/remote/errand_files.h"
#include "tools/remote/file_kinds.h"
#include "tools/remote/files.h"
#include "tools/remote/job_file.h"
#include "tools/remote/lead_storage.h"
#include "tools/remote/node.h"
#include "tools/remote/training.h"

namespace troupe::remote {
namespace {

constexpr std::string_view kAddressFile = ".target/address";
constexpr std::string_view kLeadLog = "logs/node-0.log";
constexpr auto kDurable = Store::Durability::kSurvivesPowerLoss;

// The results exist nowhere else, and home may be a laptop that is shut.
constexpr absl::Duration kCollectionTimeout = absl::Hours(7 * 24);
// For a worker that is slow to start, or to hear that the job has ended.
constexpr absl::Duration kDismissalTimeout = absl::Seconds(5);
// For an evicted lead's checkpoint to get away, unless home is silent.
constexpr absl::Duration kEvictionTimeout = absl::Minutes(10);
constexpr absl::Duration kHomeSilence = absl::Seconds(5);
// In the middle of a checkpoint, home may be waiting for a slow link or for its disk.
constexpr absl::Duration kCopyingSilence = absl::Minutes(1);

// Until it is closed, what goes to std::cerr goes to the lead's log too, and so home.
class Transcript final : public std::streambuf {
 public:
  explicit Transcript(Store& store) : store_(store), original_(std::cerr.rdbuf(this)) {}
  ~Transcript() override { std::cerr.rdbuf(original_); }

  void Close() { open_ = false; }

 private:
  std::streamsize xsputn(const char* text, std::streamsize count) override {
    if (open_) store_.Append(kLeadLog, std::string_view(text, count)).IgnoreError();
    original_->sputn(text, count);
    return count;
  }

  int overflow(int c) override {
    const char letter = static_cast<char>(c);
    if (c != traits_type::eof()) xsputn(&letter, 1);
    return traits_type::not_eof(c);
  }

  Store& store_;
  std::atomic<bool> open_ = true;
  std::streambuf* const original_;
};

class Lead {
 public:
  explicit Lead(const Node& node)
      : node_(node), store_(*node.store), crew_(node.flags.nodes, node.incarnation, store_) {}

  absl::Status Run() {
    TROUPE_RETURN_IF_ERROR(Listen());
    absl::Status outcome = SeeThrough();
    if (!absl::IsCancelled(outcome)) {
      crew_.Dismiss();
      Await(kDismissalTimeout, [this] { return crew_.IsDismissed(); });
    }
    server_.reset();
    return outcome;
  }

 private:
  absl::Status Listen() {
    const HostPort asked = SplitAddress(node_.flags.lead);
    const std::string host = asked.host == kLoopback ? asked.host : "::";
    LeadServer::Handlers handlers = ServeFolder(node_.folder);
    handlers.ask = [this, serve = handlers.ask](const node::Request& request, node::Reply& reply) {
      if (request.verb() == node::Request::REPORT)
        return crew_.Hear(request.report(), *reply.mutable_orders());
      Notice(request);
      return serve(request, reply);
    };
    handlers.upload = [this, serve = handlers.upload](node::Request& first,
                                                      LeadServer::NextPiece next) {
      return serve(first, [&](node::Request& piece) {
        asked_at_ = absl::ToUnixMicros(SteadyNow());
        return next(piece);
      });
    };
    // Workers and tunnels know the port that it had before.
    int port = 0;
    int earlier = 0;
    std::ignore = absl::SimpleAtoi(asked.port, &port);
    std::ignore =
        absl::SimpleAtoi(SplitAddress(store_.Read(kAddressFile).value_or("-:0")).port, &earlier);
    TROUPE_RETURN_IF_ERROR(store_.Remove(kAddressFile));
    auto server = LeadServer::Listen(host, port == 0 ? earlier : port, node_.key, handlers);
    if (!server.ok() && port == 0) server = LeadServer::Listen(host, 0, node_.key, handlers);
    TROUPE_ASSIGN_OR_RETURN(server_, std::move(server));
    return store_.Write(kAddressFile,
                        JoinAddress(ReachableName(asked.host), server_->port()) + "\n",
                        Store::Durability::kSurvivesKill);
  }

  // Home asks for kEnded before it takes the results, and for kCollected once it has them.
  void Notice(const node::Request& request) {
    asked_at_ = absl::ToUnixMicros(SteadyNow());
    copying_ = request.verb() == node::Request::READ_INTO && IterationOf(request.path());
    if (request.path() == kEnded) ++trips_begun_;
    if (request.path() == kCollected) last_whole_trip_ = trips_begun_.load();
  }

  absl::Status SeeThrough() {
    TROUPE_RETURN_IF_ERROR(TakeInputs());
    if (storage_ != nullptr && Has(kEnded)) return Outcome();
    transcript_.emplace(store_);
    if (storage_ != nullptr) storage_->Start();
    const bool done = store_.Exists(run_files::kSummary) || store_.Exists(kErrandStatus);
    absl::Status error = done ? absl::OkStatus() : Work();
    transcript_->Close();
    if (absl::IsCancelled(error)) return HandOver(error);
    // If this fails too, the engine's copy of the error is all that the user gets.
    if (!error.ok() && !(job_.errand ? FailErrand(store_, error) : EndTraining(store_, error)).ok())
      return HandOver(error);
    TROUPE_RETURN_IF_ERROR(Deliver());
    return error.ok() ? Outcome() : error;
  }

  absl::Status TakeInputs() {
    if (node_.flags.stored) {
      TROUPE_ASSIGN_OR_RETURN(storage_, LeadStorage::Open(node_));
      std::future<absl::Status> fetch = InBackground([this] { return storage_->Fetch(); });
      while (!IsDone(fetch, kTickPeriod)) {
        if (InterruptCount() > 0) return absl::CancelledError();
      }
      return fetch.get();
    }
    // Large inputs may take any time, so it is home's silence that counts.
    while (!Has(kReady)) {
      if (InterruptCount() > 0) return absl::CancelledError();
      if (Silence() > node_.flags.patience) {
        return absl::DeadlineExceededError(absl::StrCat("the job's inputs did not come within ",
                                                        absl::FormatDuration(node_.flags.patience),
                                                        " (queue_timeout)"));
      }
      absl::SleepFor(kTickPeriod / 5);
    }
    return absl::OkStatus();
  }

  absl::Status Work() {
    absl::StatusOr<JobFile> job = ReadJobFile(store_);
    if (job.ok()) job_ = *job;
    TROUPE_RETURN_IF_ERROR(CheckSender(store_));
    TROUPE_RETURN_IF_ERROR(job.status());
    if (job_.id != node_.flags.id || job_.plan.nodes != node_.flags.nodes) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the nodes were started with --id ", node_.flags.id, " --nodes ", node_.flags.nodes,
          ", but the job that was sent is ", job_.id, ", for ", job_.plan.nodes));
    }
    TROUPE_RETURN_IF_ERROR(node_.MakeCarriedFolders(job_));
    const auto wants_stop = [this] { return WantsStop(); };
    if (job_.errand) return RunErrand(node_, *job_.errand, wants_stop);
    crew_.OfferInputs();
    return Train(node_, job_, crew_, wants_stop);
  }

  bool WantsStop() {
    const absl::Duration limit = absl::Seconds(job_.time_limit_seconds);
    if (!stopping_ && limit > absl::ZeroDuration() && SteadyNow() - started_ > limit) {
      std::cerr << "The job has reached its time limit\n";
      stopping_ = true;
    }
    return stopping_ = stopping_ || store_.Exists(absl::StrCat(kRequests, "/", job_.id, "/stop"));
  }

  // Sees that the checkpoint of a lead that cannot end the job outlives its folder.
  absl::Status HandOver(absl::Status why) {
    if (storage_ != nullptr) {
      const absl::Status kept = FinishStorage(/*ended=*/false, kEvictionTimeout);
      if (!kept.ok() && !absl::IsCancelled(kept))
        std::cerr << "warning: " << kept.message() << "\n";
      return why;
    }
    // A trip that is under way may have missed the checkpoint.
    const int begun = trips_begun_;
    Await(kEvictionTimeout, [&] { return last_whole_trip_ > begun || IsHomeSilent(); });
    return why;
  }

  absl::Status Deliver() {
    crew_.Dismiss();
    if (storage_ != nullptr) return FinishStorage(/*ended=*/true, node_.flags.patience);
    if (const absl::Status marked = store_.Write(kEnded, node_.flags.id, kDurable); !marked.ok())
      return HandOver(marked);
    Await(std::max(kCollectionTimeout, node_.flags.patience),
          [this] { return Has(kCollected) || (InterruptCount() > 0 && IsHomeSilent()); });
    if (Has(kCollected)) return absl::OkStatus();
    if (InterruptCount() > 0) return absl::CancelledError();
    return absl::DeadlineExceededError("nobody came for the results, which are in " +
                                       node_.folder.string());
  }

  absl::Status FinishStorage(bool ended, absl::Duration patience) {
    std::future<absl::Status> pass =
        InBackground([=, this] { return storage_->Finish(ended, patience); });
    while (!IsDone(pass, kTickPeriod)) {
      if (WasInterruptedAgain()) return absl::CancelledError();
    }
    return pass.get();
  }

  absl::Status Outcome() const {
    if (const absl::StatusOr<std::string> text = store_.Read(kErrandStatus); text.ok()) {
      const std::string_view status = absl::StripAsciiWhitespace(*text);
      return status == "0"
                 ? absl::OkStatus()
                 : absl::AbortedError(absl::StrCat("the evaluation ended with status ", status));
    }
    TROUPE_ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(store_));
    return summary.status == "failed" ? absl::AbortedError(summary.error) : absl::OkStatus();
  }

  // A second interrupt ends any wait.
  static void Await(absl::Duration timeout, absl::FunctionRef<bool()> done) {
    const absl::Time deadline = SteadyNow() + timeout;
    while (!done() && !WasInterruptedAgain() && SteadyNow() < deadline)
      absl::SleepFor(kTickPeriod / 2);
  }

  bool Has(std::string_view mark) const {
    return IsMarked(store_, mark, node_.flags.id).value_or(false);
  }

  // Since anyone last asked for a file, or sent a piece of one.
  absl::Duration Silence() const { return SteadyNow() - absl::FromUnixMicros(asked_at_); }
  bool IsHomeSilent() const { return Silence() > (copying_ ? kCopyingSilence : kHomeSilence); }

  const Node& node_;
  Store& store_;
  const absl::Time started_ = SteadyNow();
  Crew crew_;
  std::optional<Transcript> transcript_;
  JobFile job_;
  bool stopping_ = false;
  std::atomic<int64_t> asked_at_ = absl::ToUnixMicros(started_);
  std::atomic<bool> copying_ = false;  // The latest request was for a piece of a checkpoint.
  std::atomic<int> trips_begun_ = 0;
  std::atomic<int> last_whole_trip_ = 0;
  std::unique_ptr<LeadStorage> storage_;
  std::unique_ptr<LeadServer> server_;
};

}  // namespace

void BeLead(const Node& node) {
  Lead lead(node);
  ExitNode(lead.Run());
}

}  // namespace troupe::remote
