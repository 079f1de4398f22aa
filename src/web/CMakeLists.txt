find_program(NPM npm REQUIRED)

set(web ${PROJECT_SOURCE_DIR}/web)
set(node_modules ${CMAKE_CURRENT_BINARY_DIR}/node_modules)
add_custom_command(
  OUTPUT ${node_modules}/.package-lock.json
  COMMAND ${CMAKE_COMMAND} -E copy ${web}/package.json ${web}/package-lock.json .
  COMMAND ${NPM} ci --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel=error
  DEPENDS ${web}/package.json ${web}/package-lock.json
  COMMENT "Fetching the pages' libraries"
  VERBATIM)

file(GLOB page_files CONFIGURE_DEPENDS ${web}/*.html ${web}/*.css ${web}/*.js ${web}/openapi.json)
set(library_files echarts/dist/echarts.min.js echarts/NOTICE echarts/LICENSE
                  echarts/licenses/LICENSE-d3 zrender/LICENSE)
add_custom_command(
  OUTPUT files.cpp
  COMMAND ${CMAKE_COMMAND} "-Dpage_files=${page_files}" "-Dlibrary_files=${library_files}"
          -Dnode_modules=${node_modules} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${page_files} ${node_modules}/.package-lock.json embed.cmake files.cpp.in
  COMMENT "Embedding web/"
  VERBATIM)

forevec_module(web PUBLIC forevec_base)
target_sources(forevec_web PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/files.cpp)
# The linter reads the unity sources without a build, when this file does not exist yet.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/files.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
