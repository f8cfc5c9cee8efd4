"""The system calls that the sandbox holds, with their numbers and arguments."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

# The columns of the table, and what seccomp calls each architecture.
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
FIRST_UNKNOWN = 452  # this and later calls fail as on an older kernel, so that none can get around the table

# at     the folder that the next path starts from     fd     an open file, in place of a path
# path   a path; as `link`, a link at its end is not followed
# how    flags of `open`      flags  AT_ flags         n      any other number
# text   a string             in, out  a buffer, whose size is given or else is the next argument
_TABLE = """
open              2    -   open     path how n
creat             85   -   open     path n
openat            257  56  open     at path how n
stat              4    -   look     path out:stat
lstat             6    -   look     link out:stat
newfstatat        262  79  look     at path out:stat flags
statx             332  291 look     at path flags n out:256
statfs            137  43  look     path out:120
access            21   -   look     path n
faccessat         269  48  look     at path n
faccessat2        439  439 look     at path n flags
readlink          89   -   look     link out n
readlinkat        267  78  look     at link out n
getxattr          191  8   look     path text out n
lgetxattr         192  9   look     link text out n
listxattr         194  11  look     path out n
llistxattr        195  12  look     link out n
mkdir             83   -   create   link n
mkdirat           258  34  create   at link n
mknod             133  -   create   link n n
mknodat           259  33  create   at link n n
symlink           88   -   create   text link
symlinkat         266  36  create   text at link
truncate          76   45  change   path n
chmod             90   -   change   path n
fchmod            91   52  change   fd n
fchmodat          268  53  change   at path n
chown             92   -   change   path n n
fchown            93   55  change   fd n n
lchown            94   -   change   link n n
fchownat          260  54  change   at path n n flags
utime             132  -   change   path in:16
utimes            235  -   change   path in:32
futimesat         261  -   change   at path in:32
utimensat         280  88  change   at path in:32 flags
setxattr          188  5   change   path text in n n
lsetxattr         189  6   change   link text in n n
fsetxattr         190  7   change   fd text in n n
removexattr       197  14  change   path text
lremovexattr      198  15  change   link text
fremovexattr      199  16  change   fd text
unlink            87   -   remove   link
rmdir             84   -   remove   link
unlinkat          263  35  remove   at link flags
rename            82   -   move     link link
renameat          264  38  move     at link at link
renameat2         316  276 move     at link at link n
link              86   -   link     link link
linkat            265  37  link     at link at link flags
bind              49   200 bind
listen            50   201 bind
connect           42   203 send
sendto            44   206 send
sendmsg           46   211 send
sendmmsg          307  269 send
kill              62   129 signal
pidfd_send_signal 424  424 signal
ioctl             16   29  attribute
openat2           437  437 absent
io_uring_setup    425  425 absent
open_by_handle_at 304  265 forbid
acct              163  89  forbid
chroot            161  51  forbid
pivot_root        155  41  forbid
setns             308  268 forbid
mount             165  40  forbid
umount2           166  39  forbid
move_mount        429  429 forbid
fspick            433  433 forbid
mount_setattr     442  442 forbid
swapon            167  224 forbid
reboot            169  142 forbid
"""


class SystemCall(NamedTuple):
    name: str
    number: int
    action: str
    arguments: tuple[str, ...]


def number_of(name: str) -> int:
    return next(call.number for call in calls_on(os.uname().machine).values() if call.name == name)


@functools.cache
def calls_on(machine: str) -> dict[int, SystemCall]:
    column = list(ARCHITECTURES).index(machine)
    calls = {}
    for name, *row in map(str.split, _TABLE.strip().splitlines()):
        if row[column] != "-":
            arguments = (word.replace(":stat", (":144", ":128")[column]) for word in row[3:])
            calls[int(row[column])] = SystemCall(name, int(row[column]), row[2], tuple(arguments))
    return calls
