# A toolchain file: builds with Debian's cross compiler, and runs the tests under qemu-user.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

# The host's GoogleTest libraries are of no use here, but its sources are.
set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST /usr/src/googletest)

find_program(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
find_program(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
if(NOT CMAKE_CXX_COMPILER OR NOT EXISTS "${FETCHCONTENT_SOURCE_DIR_GOOGLETEST}")
  message(FATAL_ERROR "Building for aarch64 needs: apt-get install g++-aarch64-linux-gnu googletest qemu-user")
endif()
