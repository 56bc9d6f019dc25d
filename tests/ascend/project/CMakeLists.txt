cmake_minimum_required(VERSION 3.25)
project(check_softmax LANGUAGES CXX)

find_package(tegula REQUIRED)
tegula_add_simulator_library(kernels SOURCES kernels/softmax.cpp KIND vector SOC ascend910b DEBUG)

add_executable(check_softmax main.cpp)
target_link_libraries(check_softmax PRIVATE kernels)
