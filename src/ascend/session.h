#pragma once

// What a thread has set up for its launches, and what they have reported.

#include <deque>

#include "ascend/machine/machine.h"
#include "tegula/ascend/simulator.h"

namespace tegula::ascend {

// Owns what its C form points to.
class Report {
 public:
  Report(const char* kernel, const Machine& machine);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;

  const tegula_ascend_report& in_c() const { return report_; }

 private:
  std::string kernel_, trace_;
  std::vector<Finding> findings_;
  std::vector<tegula_ascend_finding> findings_in_c_;
  tegula_ascend_report report_{};
};

struct Session {
  static Session& of_this_thread();

  // Its own, and what any thread has from aclrtMalloc.
  std::vector<Buffer> all_buffers() const;

  tegula_ascend_options options{.check = 1, .debug = 0, .trace = 0, .cores = 0, .timeout = 60};
  std::vector<Buffer> buffers;
  std::vector<Suppression> suppressions;
  std::deque<Report> reports;
  bool has_stopped = false;
};

}  // namespace tegula::ascend
