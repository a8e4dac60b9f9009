#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace troupe {

struct LoadedConfig;
class TaskSetting;

namespace managed {

// Reads one table under [task]. An error is kept for Finish, and the read gives a harmless value,
// so that a task is built without a check at every key.
class Table {
 public:
  static constexpr double kLargest = 1e30;

  explicit Table(const LoadedConfig& loaded);

  const std::string& path() const { return path_; }
  std::string name() const { return path_.substr(path_.rfind('.') + 1); }

  Table Child(std::string_view name) const;
  // In the order of the file, less those with `enabled = false`.
  std::vector<Table> Children() const;
  bool Has(std::string_view key) const;
  bool HasText(std::string_view key) const;

  // With no default, the key is required.
  double Number(std::string_view key, std::optional<double> otherwise, double low = -kLargest,
                double high = kLargest) const;
  int Count(std::string_view key, int otherwise, int low, int high) const;
  // A list of `size`, or one number for all of them.
  std::vector<double> Numbers(std::string_view key, int size, std::optional<double> otherwise,
                              double low = -kLargest, double high = kLargest) const;
  // `low` and `high`, for each of `size` parts. With `open`, either may be left out.
  std::pair<std::vector<double>, std::vector<double>> Bounds(int size, bool open = false) const;
  // Two different numbers, the lower first.
  std::pair<double, double> Ends(std::string_view key, double low = -kLargest) const;
  // [least, most], or one number for both.
  std::pair<double, double> Interval(std::string_view key, std::optional<double> otherwise,
                                     double low = -kLargest) const;
  // A list of lists of `size` numbers each; none if the key is missing.
  std::vector<std::vector<double>> Rows(std::string_view key, int size) const;
  bool Flag(std::string_view key, bool otherwise) const;
  std::string Text(std::string_view key) const;
  std::vector<std::string> Texts(std::string_view key) const;
  // The index of the key's text among `choices`.
  int Choice(std::string_view key, const std::vector<std::string>& choices,
             std::optional<int> otherwise = {}) const;
  int IndexOf(std::string_view key, const std::string& text,
              const std::vector<std::string>& choices) const;

  void Fail(std::string_view key, std::string_view cause) const;
  // The first error, or a key that nobody read.
  absl::Status Finish() const;

 private:
  struct Reading;

  std::string PathOf(std::string_view key) const;
  const TaskSetting* Find(std::string_view key, bool required = false) const;

  std::shared_ptr<Reading> reading_;
  std::string path_;
};

}  // namespace managed
}  // namespace troupe
