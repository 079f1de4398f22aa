# Writes files.cpp from the paths in `page_files`, and those in `library_files` under `node_modules`.
function(embed_file name path)
  file(READ ${path} content)
  string(APPEND branches "  if (name == \"${name}\") return R\"file(${content})file\"sv;\n")
  set(branches "${branches}" PARENT_SCOPE)
endfunction()

foreach(path IN LISTS page_files)
  cmake_path(GET path FILENAME name)
  embed_file(${name} ${path})
endforeach()
foreach(name IN LISTS library_files)
  embed_file(${name} ${node_modules}/${name})
endforeach()

configure_file(${CMAKE_CURRENT_LIST_DIR}/files.cpp.in files.cpp @ONLY)
file(TOUCH files.cpp) # Otherwise every build would regenerate an unchanged file.
