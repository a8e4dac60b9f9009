#include "runtime/store/store.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>
#include <thread>

#include "runtime/store/file_lock.h"
#include "runtime/store/run_files.h"
#include "tests/runtime/store_fixture.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

using StoreTest = StoreFixture;

TEST_F(StoreTest, ReadsWhatItWrote) {
  const std::string bytes("ab\0cd", 5);
  ASSERT_OK(
      store_->Write("a/b/file", "an older and longer text", Store::Durability::kSurvivesKill));
  ASSERT_OK(store_->Write("a/b/file", bytes, Store::Durability::kSurvivesPowerLoss));
  EXPECT_EQ(Must(store_->Read("a/b/file")), bytes);
  EXPECT_EQ(Must(store_->Size("a/b/file")), 5);
  EXPECT_EQ(Must(store_->Read("a/b/file", 3)), "cd");
  EXPECT_EQ(Must(store_->Read("a/b/file", 9)), "");
  EXPECT_THAT(Must(store_->List("a/b")), ElementsAre("file"));
}

TEST_F(StoreTest, AppendsTruncatesListsAndRemoves) {
  for (const char* name : {"f/c", "f/a", "f/b", "f/a"}) ASSERT_OK(store_->Append(name, "12"));
  ASSERT_OK(store_->Truncate("f/a", 3));
  EXPECT_EQ(Must(store_->Read("f/a")), "121");
  EXPECT_THAT(Must(store_->List("f")), ElementsAre("a", "b", "c"));
  ASSERT_OK(store_->Remove("f"));
  EXPECT_THAT(Must(store_->List("")), IsEmpty());
}

TEST_F(StoreTest, NamesAMissingFile) {
  for (const absl::Status& status :
       {store_->Read("no/file").status(), store_->Size("no/file").status(),
        store_->Truncate("no/file", 0)}) {
    EXPECT_TRUE(absl::IsNotFound(status));
    EXPECT_THAT(status, FailsWith(scratch_.path() + "/no/file"));
  }
  EXPECT_THAT(Must(store_->List("no")), IsEmpty());
  EXPECT_OK(store_->Remove("no/file"));
}

TEST_F(StoreTest, ADeletedRunStaysDeleted) {
  fs::remove(scratch_.path());
  EXPECT_FALSE(Write("a/file", "x").ok());
  EXPECT_FALSE(store_->Append("a/file", "x").ok());
  EXPECT_FALSE(fs::exists(scratch_.path()));
}

TEST_F(StoreTest, AFailedWriteLeavesTheOldFileAndNoDraft) {
  ASSERT_OK(Write("file", "old"));
  EXPECT_THAT(WithRoomFor(10, [&] { return Write("file", std::string(100, 'x')); }),
              FailsWith("cannot write " + store_->Describe("file") + ": File too large"));
  EXPECT_EQ(Must(store_->Read("file")), "old");
  EXPECT_THAT(Must(store_->List("")), ElementsAre("file"));
}

TEST_F(StoreTest, AFailedRenameLeavesNoDraft) {
  ASSERT_OK(Write("folder/file", "x"));
  EXPECT_FALSE(Write("folder", "x").ok());
  EXPECT_THAT(Must(store_->List("")), ElementsAre("folder"));
}

TEST_F(StoreTest, AFailedAppendAddsNothing) {
  ASSERT_OK(Write("file", "old"));
  EXPECT_FALSE(WithRoomFor(10, [&] { return store_->Append("file", std::string(100, 'x')); }).ok());
  EXPECT_EQ(Must(store_->Read("file")), "old");
}

TEST_F(StoreTest, AReaderSeesOneWritersWholeFile) {
  const std::string texts[] = {std::string(50'000, 'a'), std::string(90'000, 'b')};
  const auto write = [&](const std::string& text) {
    for (int i = 0; i < 200; ++i) {
      // A store for each write, as two parts of one process may open the same run.
      EXPECT_OK(
          OpenFolderStore(scratch_.path())->Write("file", text, Store::Durability::kSurvivesKill));
      const std::string seen = Must(store_->Read("file"));
      ASSERT_TRUE(seen == texts[0] || seen == texts[1]);
    }
  };
  const std::jthread other(write, texts[0]);
  write(texts[1]);
}

TEST_F(StoreTest, SecretsAreTheOwnersAlone) {
  const mode_t mask = umask(0);
  EXPECT_OK(run_files::BeginJob(*store_));
  EXPECT_OK(Write("public/file", "x"));
  umask(mask);
  const auto mode = [&](std::string_view path) {
    return static_cast<int>(fs::status(store_->Describe(path)).permissions() & fs::perms::all);
  };
  EXPECT_EQ(mode(run_files::kJob), 0700);
  EXPECT_EQ(mode(run_files::kCredentials), 0600);
  EXPECT_EQ(mode("public/file"), 0666);
}

TEST_F(StoreTest, EachJobHasItsOwnSecretsAndErrorsDoNotQuoteThem) {
  ASSERT_OK(run_files::BeginJob(*store_));
  const std::string first = Must(run_files::ReadCredentials(*store_)).token;
  ASSERT_OK(run_files::BeginJob(*store_));
  const std::string second = Must(run_files::ReadCredentials(*store_)).token;
  EXPECT_NE(first, second);
  ASSERT_OK(store_->Truncate(run_files::kCredentials, 40));
  const auto damaged = run_files::ReadCredentials(*store_);
  EXPECT_THAT(damaged.status(), FailsWith("is damaged"));
  EXPECT_THAT(damaged.status(), testing::Not(FailsWith(second.substr(0, 16))));
}

class FileLockTest : public StoreFixture {
 protected:
  const std::string path_ = store_->Describe("lock");
};

TEST_F(FileLockTest, HasOneHolderAtATime) {
  EXPECT_FALSE(FileLock::IsHeld(path_));
  {
    const FileLock lock = Must(FileLock::Acquire(path_));
    EXPECT_TRUE(absl::IsAlreadyExists(FileLock::Acquire(path_).status()));
    // A process's classic POSIX locks would end when it closes the file anywhere.
    EXPECT_TRUE(FileLock::IsHeld(path_));
    EXPECT_TRUE(FileLock::IsHeld(path_));
  }
  EXPECT_FALSE(FileLock::IsHeld(path_));
  EXPECT_OK(FileLock::Acquire(path_));
}

TEST_F(FileLockTest, EndsWhenItsHolderIsKilled) {
  const pid_t holder = fork();
  ASSERT_GE(holder, 0);
  if (holder == 0) {
    const auto lock = FileLock::Acquire(path_);
    raise(SIGSTOP);
    _exit(0);
  }
  EXPECT_EQ(waitpid(holder, nullptr, WUNTRACED), holder);
  EXPECT_TRUE(absl::IsAlreadyExists(FileLock::Acquire(path_).status()));
  kill(holder, SIGKILL);
  waitpid(holder, nullptr, 0);
  EXPECT_OK(FileLock::Acquire(path_));
}

TEST_F(FileLockTest, TouchRenewsTheFilesTime) {
  const FileLock lock = Must(FileLock::Acquire(path_));
  const auto long_ago = fs::last_write_time(path_) - std::chrono::hours(1);
  fs::last_write_time(path_, long_ago);
  lock.Touch();
  EXPECT_TRUE(fs::last_write_time(path_) > long_ago);
}

TEST_F(FileLockTest, AMissingFolderIsNotAHeldLock) {
  EXPECT_TRUE(absl::IsNotFound(FileLock::Acquire(path_ + "/lock").status()));
}

}  // namespace
}  // namespace troupe
