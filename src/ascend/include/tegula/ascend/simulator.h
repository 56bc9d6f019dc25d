#pragma once

/* Controls the Ascend simulator from C or C++, around calls of a simulator library's launchers.
 * Buffers, options, suppressions and reports belong to the calling thread. */

/* NOLINTBEGIN(modernize-*): this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct {
  int check;      /* Look for races, misused flags, misalignment and uninitialised data. 1 by default. */
  int debug;      /* Stop an attached debugger at the first finding. */
  int trace;      /* Give each report a trace. */
  int cores;      /* The chip's cube cores, each with two vector cores. 0 stands for the usual number. */
  double timeout; /* Seconds for one launch. 60 by default. */
} tegula_ascend_options;

typedef struct {
  const char* kind;
  const char* message;
  const char* file;
  int line;
  const char* other_file; /* The earlier access of a race, or where uninitialised data came from. May be empty. */
  int other_line;
  int is_warning;
  int64_t count; /* How often it happened. */
} tegula_ascend_finding;

typedef struct {
  const char* kernel;
  int64_t blocks;
  const tegula_ascend_finding* findings; /* The errors, and then the warnings. */
  size_t finding_count;
  size_t error_count;
  int64_t instructions[7]; /* S, V, M, MTE1, MTE2, MTE3, FIX */
  int64_t peak_bytes[6];   /* UB, L1, L0A, L0B, L0C, BT */
  int64_t bytes_loaded;    /* From global memory, by instructions. */
  int64_t bytes_stored;
  const char* trace; /* JSON for Perfetto, or empty. */
} tegula_ascend_report;

/* The options of later launches, which may be changed in place. */
tegula_ascend_options* tegula_ascend_current_options(void);

/* Makes memory count as global memory. The name, for findings, may be null. */
void tegula_ascend_register(void* memory, size_t bytes, const char* name);
void tegula_ascend_unregister(void* memory);

/* Hides later findings of a kind. `file` is the end of a path. A null file, or the line 0, matches any.
 * Returns 0 if there is no such kind. */
int tegula_ascend_suppress(const char* kind, const char* file, int line);

/* Each launch leaves a report, which stays valid until the reports are cleared. Past the last, the result is null.
 * After a launch that had to be stopped, later ones are skipped until then too. */
size_t tegula_ascend_report_count(void);
const tegula_ascend_report* tegula_ascend_report_at(size_t index);
void tegula_ascend_clear_reports(void);

/* Also forgets the buffers, the options and the suppressions. */
void tegula_ascend_reset(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */
