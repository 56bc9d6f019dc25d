# tegula_add_op(OPERATORS name... [ASCEND name... | ASCEND_ALL] [ASCEND_A2A3 name...] [ASCEND_GEMM] [DEPENDS folder...])
#
# Builds the current folder, ops/FAMILY/NAME, as libtegula_NAME.so. Each cpu*.cpp is compiled once for each instruction
# set, each cuda*.cu for the target cuda, each ascend*.cpp as a kernel of its own, and the other sources once. OPERATORS
# are the public functions that it serves. ASCEND lists those that npu.cpp launches on every Ascend chip, and ASCEND_A2A3
# those that the 950 lacks. build.sh reads these lists, so they are plain words. ASCEND_GEMM says that they
# launch instances of the product. DEPENDS names the folders whose kernels it calls.
function(tegula_add_op)
  cmake_parse_arguments(PARSE_ARGV 0 arg "ASCEND_ALL;ASCEND_GEMM" "" "OPERATORS;ASCEND;ASCEND_A2A3;DEPENDS")
  if(arg_ASCEND_ALL)
    set(arg_ASCEND ${arg_OPERATORS})
  endif()
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  set(target tegula_${name})
  file(GLOB vector_sources CONFIGURE_DEPENDS cpu*.cpp)
  file(GLOB ascend_sources CONFIGURE_DEPENDS ascend*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(REMOVE_ITEM sources ${vector_sources} ${ascend_sources} "${CMAKE_CURRENT_SOURCE_DIR}/op.cpp")
  list(TRANSFORM arg_DEPENDS PREPEND tegula_)

  add_library(${target} SHARED ${sources} $<TARGET_OBJECTS:tegula_build_check>)
  target_include_directories(${target} PUBLIC "${PROJECT_SOURCE_DIR}/ops")
  if(TEGULA_TORCH)
    target_sources(${target} PRIVATE op.cpp)
    target_link_libraries(${target} PRIVATE tegula_bridge)
  endif()
  if(vector_sources)
    tegula_add_vector_sources(${target} ISAS ${TEGULA_OPERATOR_ISAS} SOURCES ${vector_sources})
  endif()
  if(TEGULA_CUDA)
    file(GLOB cuda_sources CONFIGURE_DEPENDS cuda*.cu)
    target_sources(${target} PRIVATE ${cuda_sources})
  endif()
  if(ascend_sources)
    file(GLOB headers CONFIGURE_DEPENDS *.h)
    list(FILTER headers EXCLUDE REGEX "/cpu[^/]*$")
    tegula_program_path(folder "${CMAKE_CURRENT_SOURCE_DIR}")
    install(FILES ${ascend_sources} ${headers} DESTINATION "tegula/kernels/${folder}")
    tegula_build_ascend_kernels(${target} ${ascend_sources})
  endif()
  if(arg_ASCEND_GEMM AND TEGULA_ASCEND_KERNELS)
    add_dependencies(${target} tegula_gemm_kernels)
  endif()
  if(TEGULA_NPU AND (arg_ASCEND OR arg_ASCEND_A2A3))
    target_link_libraries(${target} PRIVATE tegula_npu_bridge)
  endif()
  # Left alone, GCC emits each vector's exp as one long chain, and the CPU cannot look far enough ahead to overlap them.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND vector_sources)
    set_source_files_properties(${vector_sources} PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  endif()
  target_link_libraries(${target} PUBLIC tegula PRIVATE ${arg_DEPENDS})
  install(TARGETS ${target} LIBRARY DESTINATION tegula/lib)

  list(JOIN arg_OPERATORS "\", \"" operators)
  set_property(GLOBAL APPEND PROPERTY TEGULA_LIBRARIES ${target})
  set_property(GLOBAL APPEND PROPERTY TEGULA_LIBRARY_ENTRIES "\"${name}\": [\"${operators}\"]")
  set_property(GLOBAL APPEND PROPERTY TEGULA_OPERATORS_2201 ${arg_ASCEND} ${arg_ASCEND_A2A3})
  set_property(GLOBAL APPEND PROPERTY TEGULA_OPERATORS_3510 ${arg_ASCEND})
endfunction()

# Python loads the libraries that this file lists, and never one that an earlier build left behind.
function(tegula_write_build_info)
  get_property(entries GLOBAL PROPERTY TEGULA_LIBRARY_ENTRIES)
  list(JOIN entries ", " libraries)
  foreach(architecture 2201 3510)
    get_property(names GLOBAL PROPERTY TEGULA_OPERATORS_${architecture})
    list(TRANSFORM names REPLACE ".+" "\"\\0\"")
    list(JOIN names ", " operators_${architecture})
  endforeach()
  file(CONFIGURE OUTPUT lib/build.json CONTENT [[
{
  "target": "${TEGULA_TARGET}",
  "build_id": "${TEGULA_BUILD_ID}",
  "compiler": "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}",
  "libraries": {${libraries}},
  "ascend_operators": {"2201": [${operators_2201}], "3510": [${operators_3510}]},
  "ascend_kernels": "${TEGULA_ASCEND_KERNELS}"
}
]])
  install(FILES "${PROJECT_BINARY_DIR}/lib/build.json" DESTINATION tegula/lib)
endfunction()

# The build id is a digest of every header that two libraries can share.
file(GLOB shared_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/*/*.h" "${PROJECT_SOURCE_DIR}/ops/*/*/kernel.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_headers})
set(TEGULA_BUILD_ID "${TEGULA_TARGET}")
foreach(header IN LISTS shared_headers)
  file(SHA256 "${header}" digest)
  string(SHA256 TEGULA_BUILD_ID "${TEGULA_BUILD_ID}${digest}")
endforeach()
string(SUBSTRING "${TEGULA_BUILD_ID}" 0 12 TEGULA_BUILD_ID)
