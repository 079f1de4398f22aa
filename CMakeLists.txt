cmake_minimum_required(VERSION 4.4)
project(forevec VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(FOREVEC_TESTS "Build the tests" OFF)
set(FOREVEC_PYTHON "" CACHE FILEPATH "A Python with nanobind, to build the package for")
include(cmake/modules.cmake)
include(cmake/crate.cmake)

# In dependency order: a module may link only those before it.
foreach(directory base ffi hub tokenizer filter model backends/cpu backends/torch/loader math prompt
                  recipe runtime embed rerank io web search datasets eval tune cluster classify dedupe
                  inspect train serve frontend cli)
  add_subdirectory(src/${directory})
endforeach()

# These modules have no hot loop, and compile faster at this level.
foreach(module hub recipe rerank datasets inspect train cli)
  target_compile_options(forevec_${module} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

include(cmake/install.cmake)

if(SKBUILD)
  set(FOREVEC_PYTHON ${Python_EXECUTABLE})
endif()
if(FOREVEC_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/notices.cmake)

if(FOREVEC_TESTS)
  add_subdirectory(bench)
  add_subdirectory(tests/fuzz)
  include(cmake/tidy.cmake)
endif()
