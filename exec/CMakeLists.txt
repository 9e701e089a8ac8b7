add_subdirectory(files)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(exec STATIC ${sources})
target_link_libraries(exec PUBLIC base exec_files)

# A program of its own, so that pid 1 holds nothing of the supervisor's memory and can be run from
# a read-only mount. Static, because the loader would add a third to a sandbox's start.
add_executable(hutch-init init/main.c init/probe.c init/spawn.c init/user.c)
target_link_libraries(hutch-init PRIVATE exec_files cgroup policies_enter base)
if(HUTCH_SANITIZE)
  target_link_libraries(hutch-init PRIVATE PkgConfig::CAP)
else()
  find_library(CAP_STATIC libcap.a HINTS ${CAP_LIBRARY_DIRS} REQUIRED)
  target_link_libraries(hutch-init PRIVATE ${CAP_STATIC})
  set_target_properties(hutch-init PROPERTIES HUTCH_STATIC ON)
endif()
hutch_program(hutch-init libexec/hutch)
