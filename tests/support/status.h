#pragma once

#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

#define EXPECT_OK(expression) EXPECT_EQ(::troupe::StatusOf(expression), absl::OkStatus())
#define ASSERT_OK(expression) ASSERT_EQ(::troupe::StatusOf(expression), absl::OkStatus())

namespace troupe {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The value of a result that a test only sets up with.
template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result.status());
  return *std::move(result);
}

MATCHER_P(FailsWith, text, std::string("is an error whose message has \"") + text + "\"") {
  const absl::Status status = StatusOf(arg);
  *result_listener << "which is " << status;
  return !status.ok() && status.message().find(text) != std::string::npos;
}

}  // namespace troupe
