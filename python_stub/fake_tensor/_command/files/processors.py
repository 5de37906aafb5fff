"""The numbers of Linux's system calls, which differ between processors."""


def _numbers(table: str) -> dict[str, int]:
    words = table.split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


# Newer calls have one number on every processor.
_NEWER = "openat2 437  fchmodat2 452  setxattrat 463  removexattrat 466  file_setattr 469"
_X86_64 = """
    open 2  lstat 6  truncate 76  getdents 78  chdir 80  rename 82  mkdir 83  rmdir 84  creat 85
    link 86  unlink 87  symlink 88  readlink 89  chmod 90  fchmod 91  chown 92  fchown 93  lchown 94
    utime 132  mknod 133  setxattr 188  lsetxattr 189  fsetxattr 190  removexattr 197
    lremovexattr 198  fremovexattr 199  getdents64 217  utimes 235  openat 257  mkdirat 258
    mknodat 259  fchownat 260  futimesat 261  newfstatat 262  unlinkat 263  renameat 264  linkat 265
    symlinkat 266  readlinkat 267  fchmodat 268  utimensat 280  renameat2 316  seccomp 317
    statx 332
"""
_AARCH64 = """
    setxattr 5  lsetxattr 6  fsetxattr 7  removexattr 14  lremovexattr 15  fremovexattr 16
    mknodat 33  mkdirat 34  unlinkat 35  symlinkat 36  linkat 37  renameat 38  truncate 45  chdir 49
    fchmod 52  fchmodat 53  fchownat 54  fchown 55  openat 56  getdents64 61  readlinkat 78
    newfstatat 79  utimensat 88  renameat2 276  seccomp 277  statx 291
"""

PROCESSORS = {
    "x86_64": (0xC000003E, _numbers(_X86_64 + _NEWER)),
    "aarch64": (0xC00000B7, _numbers(_AARCH64 + _NEWER)),
}
"""By `platform.machine()`: how seccomp names the processor, and its calls."""
