file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(rootfs STATIC ${sources})
target_link_libraries(rootfs PUBLIC base_json)

foreach(folder image diff)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
