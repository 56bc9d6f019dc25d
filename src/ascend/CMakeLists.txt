# The simulator, and what a kernel's own build needs of it.

add_library(tegula_ascend SHARED
  hooks.cpp launch.cpp session.cpp traps.cpp
  check/debugger.cpp check/findings.cpp check/line_table.cpp check/marks.cpp check/shadow.cpp check/sites.cpp
  check/trace.cpp
  compute/compute.cpp compute/grid.cpp compute/view.cpp
  instructions/cube.cpp instructions/flags.cpp instructions/instruction.cpp instructions/moves.cpp
  instructions/transfers.cpp instructions/vector.cpp
  machine/accessor.cpp machine/core.cpp machine/faults.cpp machine/fiber.cpp machine/global_memory.cpp
  machine/hazards.cpp machine/mapping.cpp machine/scheduler.cpp machine/signals.cpp
  $<TARGET_OBJECTS:tegula_build_check>)
target_include_directories(tegula_ascend PUBLIC include "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(tegula_ascend PRIVATE tegula rt ${CMAKE_DL_LIBS})
tegula_add_vector_sources(tegula_ascend ISAS ${TEGULA_OPERATOR_ISAS} SOURCES compute/floats.cpp)
# GCC would copy each step with `rep movs`, whose start takes longer than the library's whole copy.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND "avx2" IN_LIST TEGULA_OPERATOR_ISAS)
  target_compile_options(tegula_ascend PRIVATE -mstringop-strategy=libcall)
endif()

install(TARGETS tegula_ascend LIBRARY DESTINATION tegula/lib)
install(DIRECTORY include DESTINATION tegula)
