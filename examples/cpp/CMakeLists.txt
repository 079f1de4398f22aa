cmake_minimum_required(VERSION 3.25)
project(forevec_example LANGUAGES CXX)

find_package(forevec REQUIRED)

add_executable(similarity similarity.cpp)
target_link_libraries(similarity PRIVATE forevec::forevec)
