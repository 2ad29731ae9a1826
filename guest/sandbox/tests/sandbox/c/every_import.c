// Imports all of WASI preview 1, with the signatures that wasi-libc gives it.
#include <stdio.h>
#include <wasi/api.h>

#define F(name) (void *)__wasi_##name,
static void *volatile functions[] = {
    F(args_get) F(args_sizes_get) F(clock_res_get) F(clock_time_get) F(environ_get)
    F(environ_sizes_get) F(fd_advise) F(fd_allocate) F(fd_close) F(fd_datasync) F(fd_fdstat_get)
    F(fd_fdstat_set_flags) F(fd_fdstat_set_rights) F(fd_filestat_get) F(fd_filestat_set_size)
    F(fd_filestat_set_times) F(fd_pread) F(fd_prestat_dir_name) F(fd_prestat_get) F(fd_pwrite)
    F(fd_read) F(fd_readdir) F(fd_renumber) F(fd_seek) F(fd_sync) F(fd_tell) F(fd_write)
    F(path_create_directory) F(path_filestat_get) F(path_filestat_set_times) F(path_link)
    F(path_open) F(path_readlink) F(path_remove_directory) F(path_rename) F(path_symlink)
    F(path_unlink_file) F(poll_oneoff) F(proc_exit) F(random_get) F(sched_yield) F(sock_accept)
    F(sock_recv) F(sock_send) F(sock_shutdown)};

int main(void) {
  int linked = 0;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) linked += functions[i] != NULL;
  __wasi_fd_t fd;
  printf("%d linked, open %d, accept %d", linked, __wasi_path_open(3, 0, "x", 0, 0, 0, 0, &fd),
         __wasi_sock_accept(3, 0, &fd));
}
