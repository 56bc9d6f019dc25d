// Launches a kernel of a simulator library, sound and then with a mistake, and prints the reports.

#include <tegula/ascend/simulator.h>

#include <array>
#include <cstdio>
#include <cstring>

extern "C" void launch(uint32_t blocks, float* out, float* x, int64_t rows, int64_t cols, uint8_t mistake);

int main() {
  std::array<float, 8> x = {3, 3, 3, 3, 3, 3, 3, 3}, out = {};
  tegula_ascend_register(x.data(), sizeof x, "x");
  tegula_ascend_register(out.data(), sizeof out, "out");
  tegula_ascend_current_options()->debug = 1;

  constexpr uint8_t kForeignPipe = 7;
  for (const uint8_t mistake : {uint8_t{0}, kForeignPipe}) {
    launch(1, out.data(), x.data(), 1, x.size(), mistake);
    const tegula_ascend_report* report = tegula_ascend_report_at(0);
    std::printf("%s: %zu errors, %g\n", report->kernel, report->error_count, out[0]);
    for (size_t place = 0; place < report->finding_count; ++place) {
      const tegula_ascend_finding& finding = report->findings[place];
      std::printf("%s at %s:%d\n", finding.kind, std::strrchr(finding.file, '/') + 1, finding.line);
    }
    tegula_ascend_clear_reports();
  }
}
