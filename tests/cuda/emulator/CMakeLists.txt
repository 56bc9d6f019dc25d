# The CUDA kernels, compiled as C++ over an emulator. The Python tests load the library, and then run them on the CPU.
file(GLOB kernels CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/ops/*/*/cuda*.cu")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)

add_library(tegula_emulator SHARED block.cpp instructions.cpp target.cpp ${kernels})
# The headers in cuda/ here hide their namesakes in src/cuda.
target_include_directories(tegula_emulator BEFORE PRIVATE . "${PROJECT_SOURCE_DIR}/ops")
target_link_libraries(tegula_emulator PRIVATE tegula)
# A GPU faults on a misaligned access. Fortified code refuses a jump to another stack.
target_compile_options(tegula_emulator PRIVATE
  -O1 -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error -U_FORTIFY_SOURCE)
