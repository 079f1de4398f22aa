# The LibTorch plugin. A standalone project, so that it builds against a user's PyTorch with only a
# C++ compiler. GPU hosts may have older toolchains, so it requires only C++20 and CMake 3.25.
# Python_EXECUTABLE selects the PyTorch installation.
cmake_minimum_required(VERSION 3.25)
project(forevec-torch LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../../..)
include(../boundary.cmake)
include(pytorch.cmake)

# Run time is dominated by ATen's kernels, and its headers compile slowly.
add_compile_options(-O1 -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
include_directories(${root}/include ${root}/src)

# NVRTC compiles the row kernels at run time, from this copy of their text.
file(READ row_kernels.h kernels)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS row_kernels.h)
file(CONFIGURE OUTPUT row_kernels_source.cpp @ONLY CONTENT [[
namespace forevec::libtorch {
extern const char* const row_kernels_source = R"source(@kernels@)source";
}]])

# Parsing ATen's headers takes most of a file's time, so by default all files are compiled as one.
set(FOREVEC_UNITY_SIZE 0 CACHE STRING "Source files per compiler process, or 0 for all")
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(forevec-torch SHARED ${sources} ${PROJECT_BINARY_DIR}/row_kernels_source.cpp
                                 ${root}/src/model/batch_layout.cpp ${root}/src/model/required_outputs.cpp)
target_link_libraries(forevec-torch PRIVATE pytorch ${CMAKE_DL_LIBS})
set_target_properties(forevec-torch PROPERTIES SUFFIX .so UNITY_BUILD ON
                                               UNITY_BUILD_BATCH_SIZE ${FOREVEC_UNITY_SIZE})
forevec_define_boundary(entry.cpp)

file(GLOB sources CONFIGURE_DEPENDS check/*.cpp)
add_executable(forevec-torch-check EXCLUDE_FROM_ALL ${sources})
target_link_libraries(forevec-torch-check PRIVATE forevec-torch pytorch)
# PyTorch's libraries resolve their dependencies at load time, outside the linker's search path.
target_link_options(forevec-torch-check
                    PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--allow-shlib-undefined>)
forevec_define_boundary(check/main.cpp)
