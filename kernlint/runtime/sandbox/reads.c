/* Preloaded into a sandboxed program. It protects nothing: the supervisor holds every change, with or without it.

   It answers the commonest reads in the program's own process, which is thirty times as fast as asking the
   supervisor. And it does what no other process can do for it: list, enter or run what the program has made. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "paths.h"

/* Every argument and result here is an integer or a pointer, so one signature serves for all. */
typedef long Call(long, long, long, long, long, long);
#define TEXT(argument) ((const char *)(argument))
#define DEFINE(name, ...)                                                           \
    long our_##name(long a, long b, long c, long d, long e, long f) __asm__(#name); \
    long our_##name(long a, long b, long c, long d, long e, long f) { return ({ __VA_ARGS__; }); }
#define WITH_64(name, ...) DEFINE(name, __VA_ARGS__) DEFINE(name##64, __VA_ARGS__)
#define NEXT(name) ({ static Call *next; next ?: (next = (Call *)dlsym(RTLD_NEXT, #name)); })

/* The path to use in place of `given`. */
static const char *redirect(int at, const char *given, int follow, char kind, Path out) {
    Path path;
    int earlier = errno, found = kernlint_find(0, at, given, follow, kind, path, out);
    errno = earlier;
    if (found == REDIRECTED) return out;
    return given && strlen(given) < PATH_MAX ? strcpy(out, given) : given;
}

/* Opening and looking. The names with `xstat` are those of glibc before 2.33, which most wheels are built for. */

static long open_at(int at, long path, int flags, long mode) {
    Path kept;
    if (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) return syscall(SYS_openat, at, path, flags, mode);
    return unheld(SYS_openat, at, redirect(at, TEXT(path), !(flags & O_NOFOLLOW), 'r', kept), flags, 0, 0);
}

static long look(long number, int at, long path, int flags, long a, long b, long c) {
    Path kept;
    return unheld(number, at, redirect(at, TEXT(path), !(flags & AT_SYMLINK_NOFOLLOW), 's', kept), a, b, c);
}

#define STAT(at, path, status, flags) look(SYS_newfstatat, at, path, flags, status, flags, 0)
WITH_64(open, open_at(AT_FDCWD, a, b, c))
WITH_64(openat, open_at(a, b, c, d))
WITH_64(stat, STAT(AT_FDCWD, a, b, 0))
WITH_64(__xstat, STAT(AT_FDCWD, b, c, 0))
WITH_64(lstat, STAT(AT_FDCWD, a, b, AT_SYMLINK_NOFOLLOW))
WITH_64(__lxstat, STAT(AT_FDCWD, b, c, AT_SYMLINK_NOFOLLOW))
WITH_64(fstatat, STAT(a, b, c, d))
WITH_64(__fxstatat, STAT(b, c, d, e))
DEFINE(statx, look(SYS_statx, a, b, c, c, d, e))

/* Listing a real folder that has a copy: first what is left of the real one, then the copy. */

static struct listing { char *path; DIR *copy; } listings[1 << 16]; /* by descriptor */

static struct listing *listing_of(long folder) {
    return &listings[(unsigned)dirfd((DIR *)folder) % (sizeof listings / sizeof *listings)];
}

static long open_folder(const char *path) {
    long descriptor = unheld(SYS_openat, AT_FDCWD, path, O_DIRECTORY | O_CLOEXEC | O_NONBLOCK, 0, 0);
    return descriptor < 0 ? 0 : NEXT(fdopendir)(descriptor, 0, 0, 0, 0, 0);
}

static long start_listing(long folder) {
    Path path, copy;
    int earlier = errno;
    if (!folder) return 0;
    find_scratch();
    int is_real = start_of(0, dirfd((DIR *)folder), path) && !is_within(path, files) && !is_within(path, shm);
    if (is_real) log_read('l', path);
    DIR *changes = is_real ? (DIR *)open_folder(copy_of(path, copy)) : NULL;
    *listing_of(folder) = (struct listing){changes ? strdup(path) : NULL, changes};
    return errno = earlier, folder;
}

static long next_entry(long folder) {
    Path child, copy;
    struct listing *listing = listing_of(folder);
    struct dirent *entry;
    int earlier = errno; /* callers tell the end from an error by it */
    while ((entry = (struct dirent *)NEXT(readdir)(folder, 0, 0, 0, 0, 0)) && listing->copy) {
        join(child, listing->path + !listing->path[1], "/", entry->d_name);
        int hidden = is_gone(child) || mode_of(copy_of(child, copy));
        errno = earlier;
        if (!hidden) break;
    }
    if (!entry && listing->copy) entry = (struct dirent *)NEXT(readdir)((long)listing->copy, 0, 0, 0, 0, 0);
    if (entry && entry->d_type == DT_LNK) entry->d_type = DT_UNKNOWN; /* it may stand for a moved file */
    return (long)entry;
}

DEFINE(opendir, Path kept; start_listing(open_folder(redirect(AT_FDCWD, TEXT(a), 1, 's', kept))))
DEFINE(fdopendir, start_listing(NEXT(fdopendir)(a, 0, 0, 0, 0, 0)))
WITH_64(readdir, next_entry(a))
DEFINE(rewinddir, if (listing_of(a)->copy) NEXT(rewinddir)((long)listing_of(a)->copy, 0, 0, 0, 0, 0);
       NEXT(rewinddir)(a, 0, 0, 0, 0, 0))
DEFINE(closedir, struct listing *listing = a ? listing_of(a) : NULL;
       if (listing && listing->copy) NEXT(closedir)((long)listing->copy, 0, 0, 0, 0, 0), free(listing->path);
       if (listing) *listing = (struct listing){0};
       NEXT(closedir)(a, 0, 0, 0, 0, 0))

/* Entering */

DEFINE(chdir, Path kept; syscall(SYS_chdir, redirect(AT_FDCWD, TEXT(a), 1, 's', kept)))
DEFINE(getcwd, char *path = (char *)NEXT(getcwd)(a, b, 0, 0, 0, 0); size_t skipped = strlen(files);
       if (path && skipped && is_within(path, files)) memmove(path, path + skipped, strlen(path + skipped) + 1);
       (long)path)

/* Running. A child gets this library even if it is given an environment of its own. Nothing may be allocated
   here, since the caller may have come from vfork. */

static long run(Call *call, long *words, int path_at, int environment_at, int searches) {
    Path kept;
    char *none[] = {NULL}, **given = (char **)words[environment_at] ?: none;
    const char *others = "";
    size_t count = 0, used = 0;
    while (given[count]) count++;
    char *environment[count + 2];
    for (char **entry = given; *entry; entry++)
        if (strncmp(*entry, "LD_PRELOAD=", 11)) environment[used++] = *entry;
        else others = *entry + 11;
    find_scratch();
    char preload[strlen(library) + strlen(others) + 16], *end = stpcpy(preload, "LD_PRELOAD=");
    if (!strstr(others, library)) end = stpcpy(stpcpy(end, library), *others ? ":" : "");
    strcpy(end, others);
    environment[used] = preload, environment[used + 1] = NULL, words[environment_at] = (long)environment;
    if (!searches || strchr(TEXT(words[path_at]), '/'))
        words[path_at] = (long)redirect(AT_FDCWD, TEXT(words[path_at]), 1, 'r', kept);
    return call(words[0], words[1], words[2], words[3], words[4], words[5]);
}

DEFINE(execve, run(NEXT(execve), (long[6]){a, b, c}, 0, 2, 0))
DEFINE(execv, run(NEXT(execve), (long[6]){a, b, (long)environ}, 0, 2, 0))
DEFINE(execvpe, run(NEXT(execvpe), (long[6]){a, b, c}, 0, 2, 1))
DEFINE(execvp, run(NEXT(execvpe), (long[6]){a, b, (long)environ}, 0, 2, 1))
DEFINE(posix_spawn, run(NEXT(posix_spawn), (long[6]){a, b, c, d, e, f}, 1, 5, 0))
DEFINE(posix_spawnp, run(NEXT(posix_spawnp), (long[6]){a, b, c, d, e, f}, 1, 5, 1))

/* Sockets. An address is too short for the path of a copy, so a socket gets a short name and a link to it. */

static const char *path_of(long address, socklen_t size, Path out) {
    const struct sockaddr_un *given = (const struct sockaddr_un *)address;
    size_t length = size - sizeof given->sun_family;
    if (!given || length - 1 >= sizeof given->sun_path || given->sun_family != AF_UNIX) return NULL;
    memcpy(out, given->sun_path, length), out[length] = 0;
    return *out ? out : NULL;
}

static long at_path(long number, long socket, const char *path) {
    struct sockaddr_un address = {AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) return errno = ENAMETOOLONG, -1;
    strcpy(address.sun_path, path);
    return syscall(number, socket, &address, sizeof address);
}

static long bind_by_link(long socket, const char *path) {
    Path place;
    char name[16];
    unsigned number = 0;
    syscall(SYS_getrandom, &number, sizeof number, 0);
    sprintf(name, "%x", number);
    if (!symlink(join(place, scratch, "/s/", name), path)) return at_path(SYS_bind, socket, place);
    return errno = errno == EEXIST ? EADDRINUSE : errno, -1;
}

DEFINE(bind, Path path; path_of(b, c, path) ? bind_by_link(a, path) : NEXT(bind)(a, b, c, 0, 0, 0))
DEFINE(connect, Path path, kept; path_of(b, c, path) ? at_path(SYS_connect, a, redirect(AT_FDCWD, path, 1, 0, kept))
                                                     : NEXT(connect)(a, b, c, 0, 0, 0))

/* The supervisor sees only addresses. This lets it name the host that it refuses. */

static void note_host(const char *host, const struct addrinfo *found) {
    Path path;
    char number[NI_MAXHOST];
    for (; found; found = found->ai_next)
        if (!getnameinfo(found->ai_addr, found->ai_addrlen, number, sizeof number, NULL, 0, NI_NUMERICHOST))
            if (!mode_of(join(path, scratch, "/hosts/", number)) && strcmp(host, number)) (void)!symlink(host, path);
}

DEFINE(getaddrinfo, int error = NEXT(getaddrinfo)(a, b, c, d, 0, 0);
       if (a && !error) note_host(TEXT(a), *(struct addrinfo **)d);
       error)
