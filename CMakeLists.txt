cmake_minimum_required(VERSION 3.22)
project(hutch VERSION 0.1.0 LANGUAGES C)

option(HUTCH_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(HUTCH_FUZZ "With HUTCH_SANITIZE and clang: let the fuzzers see the coverage of all code" OFF)
option(HUTCH_WERROR "Treat warnings as errors" OFF)
option(HUTCH_TESTS "Build the C unit tests (needs cmocka)" OFF)

include(cmake/flags.cmake)
include(cmake/layout.cmake)

find_package(PkgConfig REQUIRED)
pkg_check_modules(CAP REQUIRED IMPORTED_TARGET libcap)
pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)
pkg_check_modules(MNL REQUIRED IMPORTED_TARGET libmnl)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

foreach(folder base cgroup policies netns rootfs exec sandbox cli deploy)
  add_subdirectory(${folder})
endforeach()

include(cmake/manual.cmake)
include(cmake/package.cmake)

if(HUTCH_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/fuzz)
endif()
