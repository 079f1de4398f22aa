# Defines the target `pytorch` from the conda or PyPI package. PyTorch's CMake files would require
# the CUDA toolkit, which is unnecessary without precompiled CUDA kernels.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
import sys
from importlib.metadata import distribution
torch = distribution("torch")
print(torch.version, torch.locate_file("torch"), sys.base_prefix, sep=";", end="")]]
  OUTPUT_VARIABLE found ERROR_QUIET)
list(POP_FRONT found version)
if(NOT version VERSION_GREATER_EQUAL 2.11)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch 2.11 or later: pip install -U torch")
endif()
message(STATUS "PyTorch ${version}")

# conda keeps the headers and libraries outside the package.
find_path(headers ATen/ATen.h PATHS ${found} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE REQUIRED)
add_library(pytorch INTERFACE)
target_include_directories(pytorch SYSTEM INTERFACE ${headers})
target_compile_definitions(pytorch INTERFACE AT_PER_OPERATOR_HEADERS)

# at::parallel_for is header-only. PyTorch provides the OpenMP runtime; do not link a second one.
find_package(OpenMP REQUIRED)
target_compile_options(pytorch INTERFACE "SHELL:${OpenMP_CXX_FLAGS}")
target_link_options(pytorch INTERFACE $<$<PLATFORM_ID:Darwin>:LINKER:-undefined,dynamic_lookup>)

# No libtorch symbol is referenced, but linking it loads the CUDA kernels if available.
target_link_options(pytorch INTERFACE $<$<PLATFORM_ID:Linux>:LINKER:--no-as-needed>)
foreach(name torch torch_cpu c10)
  find_library(${name}_file ${name} PATHS ${found} PATH_SUFFIXES lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
  file(REAL_PATH ${${name}_file} file)
  target_link_libraries(pytorch INTERFACE ${file})
endforeach()
