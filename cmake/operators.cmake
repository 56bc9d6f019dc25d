# tegula_add_op(OPERATORS name... [ASCEND name... | ASCEND_ALL] [ASCEND_A2A3 name...] [ASCEND_GEMM] [DEPENDS folder...])
#
# Builds the current folder, ops/FAMILY/NAME, as libtegula_NAME.so, and without op.cpp and so without PyTorch as
# libtegula_NAME_standalone.so. Each cpu*.cpp is compiled once for each instruction set, each cuda*.cu for the target
# cuda, each ascend*.cpp as a kernel of its own, and the other sources once. OPERATORS are the public functions that it
# serves. ASCEND lists those that npu.cpp launches on every Ascend chip, and ASCEND_A2A3 those that the 950 lacks.
# build.sh reads these lists, so they are plain words. ASCEND_GEMM says that they launch instances of the product.
# DEPENDS names the folders whose kernels it calls.
function(tegula_add_op)
  cmake_parse_arguments(PARSE_ARGV 0 arg "ASCEND_ALL;ASCEND_GEMM" "" "OPERATORS;ASCEND;ASCEND_A2A3;DEPENDS")
  tegula_check_op_arguments()
  if(arg_ASCEND_ALL)
    set(arg_ASCEND ${arg_OPERATORS})
  endif()
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  set(target tegula_${name})
  file(GLOB ascend_sources CONFIGURE_DEPENDS ascend*.cpp)
  tegula_program_path(folder "${CMAKE_CURRENT_SOURCE_DIR}")
  list(TRANSFORM arg_DEPENDS PREPEND tegula::)
  # Some operators only call the kernels of others.
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/kernel.h")
    tegula_add_standalone(${name} ${arg_DEPENDS})
    install(FILES kernel.h DESTINATION "${PROJECT_NAME}/kernels/${folder}")
  endif()
  tegula_build_ascend_kernels(${target} ${ascend_sources})
  if(NOT TEGULA_TORCH)
    return()
  endif()

  tegula_add_library(${target} op.cpp)
  add_library(tegula::${name}_torch ALIAS ${target})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/ops")
  list(TRANSFORM arg_DEPENDS APPEND _torch)
  target_link_libraries(${target} PRIVATE tegula_bridge ${arg_DEPENDS})
  if(TARGET ${target}_standalone)
    get_target_property(objects ${target}_standalone SOURCES)
    target_sources(${target} PRIVATE ${objects})
    add_dependencies(${target} ${target}_standalone)
  endif()
  if(TEGULA_CUDA)
    file(GLOB cuda_sources CONFIGURE_DEPENDS cuda*.cu)
    target_sources(${target} PRIVATE ${cuda_sources})
  endif()
  if(ascend_sources)
    file(GLOB headers CONFIGURE_DEPENDS *.h)
    list(FILTER headers EXCLUDE REGEX "/cpu[^/]*$")
    install(FILES ${ascend_sources} ${headers} DESTINATION "${PROJECT_NAME}/kernels/${folder}")
  endif()
  if(TARGET ${target}_kernels)
    add_dependencies(${target} ${target}_kernels)
  endif()
  if(arg_ASCEND_GEMM AND TEGULA_ASCEND_KERNELS)
    add_dependencies(${target} tegula_gemm_kernels)
  endif()
  if(TEGULA_NPU AND (arg_ASCEND OR arg_ASCEND_A2A3))
    target_link_libraries(${target} PRIVATE tegula_npu_bridge)
  endif()
  install(TARGETS ${target} LIBRARY DESTINATION ${PROJECT_NAME}/lib)

  list(JOIN arg_OPERATORS "\", \"" operators)
  set_property(GLOBAL APPEND PROPERTY TEGULA_LIBRARY_ENTRIES "\"${name}\": [\"${operators}\"]")
  set_property(GLOBAL APPEND PROPERTY TEGULA_OPERATORS_2201 ${arg_ASCEND} ${arg_ASCEND_A2A3})
  set_property(GLOBAL APPEND PROPERTY TEGULA_OPERATORS_3510 ${arg_ASCEND})
endfunction()

# Reads its caller's arg_ variables. A misspelt keyword lands in the list before it.
function(tegula_check_op_arguments)
  set(strays ${arg_OPERATORS} ${arg_ASCEND} ${arg_ASCEND_A2A3} ${arg_DEPENDS})
  list(FILTER strays EXCLUDE REGEX "^[a-z_][A-Za-z0-9_]*$")
  if(arg_UNPARSED_ARGUMENTS OR strays OR NOT arg_OPERATORS)
    message(FATAL_ERROR "tegula_add_op takes OPERATORS name... [ASCEND name...] [DEPENDS folder...], got: "
                        "${arg_UNPARSED_ARGUMENTS} ${strays}")
  endif()
  if(NOT arg_DEPENDS)
    return()
  endif()
  file(GLOB folders "${PROJECT_SOURCE_DIR}/ops/*/*/kernel.h")
  list(TRANSFORM folders REPLACE ".*/([^/]+)/kernel\\.h$" "\\1")
  list(APPEND folders ${TEGULA_INSTALLED_FOLDERS})
  foreach(folder IN LISTS arg_DEPENDS)
    if(NOT folder IN_LIST folders)
      list(JOIN folders " " folders)
      message(FATAL_ERROR "DEPENDS must name folders that have a kernel.h, got ${folder}. They are: ${folders}")
    endif()
  endforeach()
endfunction()

# A forgotten DEPENDS stops the build, and not the import. Sanitizers and torch_npu leave symbols to the process.
function(tegula_add_library target)
  add_library(${target} SHARED ${ARGN})
  if(NOT TEGULA_SANITIZE AND NOT TEGULA_NPU)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# The current folder's kernels, as the target tegula::NAME. The other arguments are the targets that they call.
function(tegula_add_standalone name)
  set(target tegula_${name}_standalone)
  file(GLOB vector_sources CONFIGURE_DEPENDS cpu*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/(op|cpu[^/]*|ascend[^/]*)\\.cpp$")

  tegula_add_library(${target})
  add_library(tegula::${name} ALIAS ${target})
  target_include_directories(${target} PUBLIC "${PROJECT_SOURCE_DIR}/ops")
  target_link_libraries(${target} PUBLIC tegula::core PRIVATE ${ARGN})
  if(sources)
    tegula_add_objects(${target} once ${sources})
  endif()
  if(vector_sources)
    tegula_add_vector_sources(${target} ISAS ${TEGULA_OPERATOR_ISAS} SOURCES ${vector_sources})
  endif()
  # Left alone, GCC emits each vector's exp as one long chain, and the CPU cannot look far enough ahead to overlap them.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND vector_sources)
    set_source_files_properties(${vector_sources} PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  endif()
  # Only Tegula has a CMake package to find it by.
  if(PROJECT_NAME STREQUAL tegula)
    install(TARGETS ${target} LIBRARY DESTINATION tegula/lib)
  endif()
  set_property(GLOBAL APPEND PROPERTY TEGULA_FOLDERS ${name})
endfunction()

# Adds each folder ops/FAMILY/NAME of the project, for the Python package of the project's name.
function(tegula_add_operators)
  file(GLOB lists CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/ops/*/*/CMakeLists.txt")
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory("${folder}")
  endforeach()
  tegula_write_build_info()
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
  install(FILES "${PROJECT_BINARY_DIR}/lib/build.json" DESTINATION ${PROJECT_NAME}/lib)
endfunction()
