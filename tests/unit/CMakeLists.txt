# Each tests/unit/FOLDER/NAME.c is one cmocka program, linked against that folder's library.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB sources CONFIGURE_DEPENDS */*.c)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  add_executable(test_${folder}_${name} ${source})
  target_link_libraries(test_${folder}_${name} PRIVATE ${folder} base_json PkgConfig::CMOCKA)
  # Beside bin/, so that installed_path() finds the policies and helpers.
  set_target_properties(test_${folder}_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
  add_test(NAME ${folder}/${name} COMMAND test_${folder}_${name})
endforeach()
