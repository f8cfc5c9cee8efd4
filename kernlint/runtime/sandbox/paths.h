/* Where a path is kept: in the real file system, or in the changes that overlay.py has laid over it.

   SCRATCH/files/PATH   what the program wrote at PATH. Every folder above a change is there too
   SCRATCH/gone/PATH    an empty file, if it deleted PATH or moved it away
   /dev/shm/NAME/       stands for SCRATCH/files/dev/shm. NAME is the last part of SCRATCH
   SCRATCH/reads        if it is there, a log of the paths that the program looked at */

typedef char Path[2 * PATH_MAX];
enum { UNRESOLVED, UNTOUCHED, REDIRECTED };

/* A real file that was moved is not copied. It is a link with this prefix, which the kernel can follow. */
static const char MOVED[] = "/proc/self/root", SHM[] = "/dev/shm";
static Path library, scratch, files, gone, shm;
static struct { size_t end; char text[]; } *reads;
static size_t reads_size;

static char *join(Path out, const char *first, const char *between, const char *last) {
    size_t fits = strlen(first) + strlen(between) + strlen(last) < sizeof(Path);
    *out = 0;
    if (fits) stpcpy(stpcpy(stpcpy(out, first), between), last);
    return out;
}

/* seccomp.py lets a call that only reads go by if its last argument is this. It depends on the path's
   address, so that what stays in that register does not pass a later call. */
static long unheld(long number, int at, const char *path, long a, long b, long c) {
    return syscall(number, at, path, a, b, c, (long)path ^ 0x6b6c6e74);
}

static int is_within(const char *path, const char *folder) {
    size_t n = strlen(folder);
    return !strncmp(path, folder, n) && (!path[n] || path[n] == '/');
}

/* The type and permissions, or 0 if nothing is there. */
static mode_t mode_of(const char *path) {
    struct stat status;
    return unheld(SYS_newfstatat, AT_FDCWD, path, (long)&status, AT_SYMLINK_NOFOLLOW, 0) ? 0 : status.st_mode;
}

static int read_link(const char *path, Path out) {
    long n = unheld(SYS_readlinkat, AT_FDCWD, path, (long)out, PATH_MAX, 0);
    if (n > 0) out[n] = 0;
    return n > 0;
}

/* The library is loaded as SCRATCH/reads.so. Other libraries' constructors may call before ours has run. */
__attribute__((constructor)) static void find_scratch(void) {
    Path log;
    Dl_info self;
    struct stat status;
    if (*files || !dladdr((void *)find_scratch, &self)) return;
    *strrchr(strcpy(scratch, strcpy(library, self.dli_fname)), '/') = 0;
    join(gone, scratch, "/", "gone"), join(shm, SHM, "", strrchr(scratch, '/')), join(files, scratch, "/", "files");
    int file = mode_of(join(log, scratch, "/", "reads")) ? syscall(SYS_openat, AT_FDCWD, log, O_RDWR) : -1;
    if (file < 0) return;
    if (!unheld(SYS_newfstatat, AT_FDCWD, log, (long)&status, 0, 0)) {
        void *map = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (map != MAP_FAILED) reads_size = status.st_size - sizeof *reads, reads = map;
    }
    close(file);
}

static void log_read(char kind, const char *path) {
    if (!reads || !kind || is_within(path, "/proc")) return;
    size_t size = strlen(path) + 2, at = __atomic_fetch_add(&reads->end, size, __ATOMIC_RELAXED);
    if (at + size <= reads_size) reads->text[at] = kind, strcpy(reads->text + at + 1, path);
}

static char *copy_of(const char *path, Path out) {
    return is_within(path, SHM) ? join(out, shm, "", path + strlen(SHM)) : join(out, files, "", path);
}

static int is_gone(const char *path) {
    Path mark;
    mode_t mode = mode_of(join(mark, gone, "", path));
    return mode ? S_ISREG(mode) : errno == ENOTDIR; /* a folder above it has the mark */
}

/* Where `path`, which has no links above it, is kept. */
static char *look_up(const char *path, Path out) {
    Path target;
    mode_t copy = mode_of(copy_of(path, out));
    if (S_ISLNK(copy) && read_link(out, target) && is_within(target, MOVED))
        return strcpy(out, target + strlen(MOVED));
    if (is_gone(path) || (copy && !(S_ISDIR(copy) && S_ISDIR(mode_of(path))))) return out;
    return strcpy(out, path);
}

static int start_of(int pid, int at, Path out) {
    char process[32] = "/proc/self", link[64];
    if (!pid && at == AT_FDCWD) return syscall(SYS_getcwd, out, PATH_MAX) > 0;
    if (pid) sprintf(process, "/proc/%d", pid);
    sprintf(link, at == AT_FDCWD ? "%s/cwd" : "%s/fd/%d", process, at);
    return read_link(link, out) && *out == '/';
}

/* A link under /proc may stand for a pipe, a socket or a deleted file, and then names no path. */
static int names_a_path(const char *link, const char *target) {
    return !is_within(link, "/proc") || !(*target == '/' ? strstr(target, " (deleted)") : strchr(target, ':'));
}

/* Makes `given` absolute and free of links, as process `pid` sees it (0 for this one), and says where it is
   kept. UNTOUCHED means that the kernel gets to the same place by itself. `kind` is for the log. */
int kernlint_find(int pid, int at, const char *given, int follow, char kind, Path path, Path kept) {
    Path rest, link;
    int links = 0, found = UNTOUCHED, changed = 1; /* nothing has changed below a folder that has no copy */
    find_scratch();
    *link = *path = 0;
    if (!given || !*given || (*given != '/' && !start_of(pid, at, link))) return UNRESOLVED;
    for (char *name, *next = join(rest, link, "/", given); (name = strsep(&next, "/"));) {
        if (!strcmp(name, "..") && *path) *strrchr(path, '/') = 0, changed = 1;
        if (!*name || !strcmp(name, ".") || !strcmp(name, "..")) continue;
        if (strlen(path) + strlen(name) >= PATH_MAX) return UNRESOLVED;
        strcat(strcat(path, "/"), name);
        if (pid && (!strcmp(path, "/proc/self") || !strcmp(path, "/proc/thread-self"))) {
            sprintf(path, "/proc/%d", pid);
        } else if (!strcmp(path, files) || !strcmp(path, shm)) { /* through a folder that the program made */
            strcpy(path, strcmp(path, shm) ? "" : SHM), changed = 1, found = REDIRECTED;
        } else {
            if (changed && strcmp(look_up(path, kept), path)) found = REDIRECTED;
            if ((follow || next) && read_link(changed ? kept : path, link) && names_a_path(path, link)) {
                if (++links > 40) return UNRESOLVED;
                if (kind) log_read('s', path);
                *(*link == '/' ? path : strrchr(path, '/')) = 0, changed = 1;
                next = strcpy(rest, join(kept, link, next ? "/" : "", next ?: ""));
            } else {
                changed = changed && mode_of(copy_of(path, kept));
            }
        }
    }
    if (!*path) strcpy(path, "/");
    if (found == UNTOUCHED) strcpy(kept, path);
    else look_up(path, kept);
    if (!is_within(kept, files) && !is_within(kept, shm)) log_read(kind, kept);
    return found;
}
