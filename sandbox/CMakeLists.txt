file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(sandbox STATIC ${sources})
target_link_libraries(sandbox PUBLIC base_json cgroup exec netns policies rootfs)

# A program of its own, so that pid 1 holds nothing of the supervisor's memory and can be run from
# a read-only mount. Static, because the loader would add to every start.
add_executable(hutch-init init/confined.c init/main.c)
target_link_libraries(hutch-init PRIVATE exec_init netns_join rootfs_mounts policies_enter)
if(NOT HUTCH_SANITIZE)
  set_target_properties(hutch-init PROPERTIES HUTCH_STATIC ON)
endif()
hutch_program(hutch-init libexec/hutch)

add_subdirectory(build)
