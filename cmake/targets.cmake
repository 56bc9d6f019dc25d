# Checks TEGULA_SOC against the table of targets, and leaves its name in lower case in TEGULA_TARGET.

file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/targets.txt" known_targets REGEX "^[a-z]")
list(TRANSFORM known_targets REPLACE " .*" "")
string(TOLOWER "${TEGULA_SOC}" TEGULA_TARGET)
if(NOT TEGULA_TARGET IN_LIST known_targets)
  message(FATAL_ERROR "Unknown target '${TEGULA_SOC}'. The targets are: ${known_targets}")
endif()

if(TEGULA_TARGET STREQUAL cuda)
  set(TEGULA_CUDA ON)
  include("${CMAKE_CURRENT_LIST_DIR}/cuda.cmake")
endif()

# An Ascend chip's row names its architecture.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/targets.txt" target_row REGEX "^${TEGULA_TARGET} ")
if(target_row MATCHES "dav-([0-9]+)")
  set(TEGULA_ASCEND_ARCHITECTURE ${CMAKE_MATCH_1})
endif()
