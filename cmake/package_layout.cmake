# Run by CPack on the staged files: where Debian's layout differs from that of a plain prefix.
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
file(COPY_FILE ${share}/doc/hutch/LICENSE ${share}/doc/hutch/copyright)
execute_process(COMMAND gzip -9n ${share}/man/man1/hutch.1 COMMAND_ERROR_IS_FATAL ANY)
