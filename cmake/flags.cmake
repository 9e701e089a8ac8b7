# The language, warnings and hardening that every target is built with.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-fPIE)
add_link_options($<IF:$<BOOL:$<TARGET_PROPERTY:HUTCH_STATIC>>,-static-pie,-pie>)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE HUTCH_VERSION="${PROJECT_VERSION}")
add_compile_options(
  -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wundef
  -Wwrite-strings -Wimplicit-fallthrough -Wno-missing-field-initializers
  -fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections)

if(HUTCH_WERROR)
  add_compile_options(-Werror)
endif()

if(HUTCH_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
else()
  # Fortify needs the optimiser, and hides faults from AddressSanitizer.
  add_compile_options(-U_FORTIFY_SOURCE $<$<NOT:$<CONFIG:Debug>>:-D_FORTIFY_SOURCE=2>)
endif()

if(HUTCH_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
