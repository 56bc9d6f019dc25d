# The Triton compiler, and the host of the kernels that it makes.

add_library(tegula_triton_compiler OBJECT
  addresses.cpp fusion.cpp ir.cpp ops.cpp parser.cpp rewrites.cpp splitting.cpp terms.cpp host/maths.cpp
  ascend/compile.cpp ascend/expressions.cpp ascend/lanes.cpp ascend/memory.cpp ascend/statements.cpp ascend/tiles.cpp
  ascend/vectors.cpp
  cpu/collectives.cpp cpu/expressions.cpp cpu/loops.cpp cpu/memory.cpp cpu/products.cpp cpu/statements.cpp
  cpu/streams.cpp)
target_include_directories(tegula_triton_compiler PUBLIC "${PROJECT_SOURCE_DIR}/src")
# It builds strings, and takes a hundredth of the time of the C++ compiler that follows it.
target_compile_options(tegula_triton_compiler PRIVATE -O1)

add_library(tegula_triton SHARED
  capi.cpp host/access.cpp host/atomics.cpp host/launch.cpp host/products.cpp $<TARGET_OBJECTS:tegula_build_check>)
target_link_libraries(tegula_triton PRIVATE tegula tegula_triton_compiler)
# A kernel's integers and addresses wrap.
target_compile_options(tegula_triton PRIVATE -fwrapv)

install(TARGETS tegula_triton LIBRARY DESTINATION tegula/lib)
install(DIRECTORY runtime DESTINATION tegula/kernels/triton)
