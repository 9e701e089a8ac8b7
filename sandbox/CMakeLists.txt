file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(sandbox STATIC ${sources})
target_link_libraries(sandbox PUBLIC base_json cgroup exec netns policies rootfs)
