# What init needs stands apart, since that is linked statically and without a JSON parser.
set(for_init copy.c host_image.c ids.c layers.c mount_extras.c mount_guard.c mount_nested.c
             mount_ops.c mount_plan.c mount_system.c mount_writable.c mounts.c)
add_library(rootfs_mounts STATIC ${for_init})
target_include_directories(rootfs_mounts SYSTEM PUBLIC ${CJSON_INCLUDE_DIRS})
target_link_libraries(rootfs_mounts PUBLIC base)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM sources ${for_init})
add_library(rootfs STATIC ${sources})
target_link_libraries(rootfs PUBLIC rootfs_mounts base_json)

add_subdirectory(image)
add_subdirectory(diff)
add_subdirectory(launch)
