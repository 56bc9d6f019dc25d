# What the wheel carries for other people's C++: headers, the CMake package, and the files that `tegula new-op` copies.

# One root serves C++ programs, operators, and the kernels that are compiled at run time.
set(root tegula/kernels)
install(DIRECTORY src/core src/simd src/tile src/npu DESTINATION ${root} FILES_MATCHING PATTERN "*.h")
install(FILES src/core/build_id.cpp DESTINATION ${root}/core)
install(FILES src/cuda/queue.h DESTINATION ${root}/cuda)
install(FILES src/gemm/gemm.h src/gemm/manifest.h src/gemm/problem.h src/gemm/quantised.h src/gemm/tuning.h
  DESTINATION ${root}/gemm)
# The bridge is compiled against the user's own torch.
install(DIRECTORY src/torch DESTINATION ${root} FILES_MATCHING PATTERN "*.h" PATTERN "*.cpp"
  PATTERN executor.cpp EXCLUDE PATTERN "npu_*" EXCLUDE)
install(DIRECTORY examples/new_op/ DESTINATION tegula/template PATTERN __pycache__ EXCLUDE)

include(CMakePackageConfigHelpers)
get_property(folders GLOBAL PROPERTY TEGULA_FOLDERS)
list(JOIN folders " " folders)
configure_file(cmake/tegula-config.cmake.in package/tegula-config.cmake @ONLY)
write_basic_package_version_file(package/tegula-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION tegula/lib/cmake/tegula)
install(FILES cmake/ascend_kernels.cmake cmake/bridge.cmake cmake/exports.map cmake/instruction_sets.cmake
  cmake/operators.cmake cmake/settings.cmake cmake/simulator.cmake DESTINATION tegula/lib/cmake/tegula)
