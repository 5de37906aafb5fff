"""The numbers of the system calls are those of Linux's own headers."""

import platform
import re
import subprocess

import pytest

from fake_tensor._command.files import system_calls
from fake_tensor._command.files.processors import PROCESSORS

# aarch64 has the generic table, with two optional groups of calls.
INCLUDES = {
    "x86_64": "#include <asm/unistd_64.h>",
    "aarch64": "#define __ARCH_WANT_RENAMEAT\n#define __ARCH_WANT_NEW_STAT\n"
    "#include <asm-generic/unistd.h>",
}
NAMES = ["seccomp", *" ".join(system_calls._CALLS).split()]
FIRST_THAT_OLD_HEADERS_LACK = 452


@pytest.mark.parametrize("processor", sorted({"aarch64", platform.machine()}))
def test_each_call_that_the_processor_has_is_listed_with_its_number(processor):
    source = "\n".join([INCLUDES[processor], *(f"@{name} __NR_{name}" for name in NAMES)])
    expanded = subprocess.check_output(["cpp", "-P"], input=source, text=True)
    expected = {name: int(number) for name, number in re.findall(r"@(\w+) (\d+)", expanded)}
    listed = {
        name: number
        for name, number in PROCESSORS[processor][1].items()
        if name in expected or number < FIRST_THAT_OLD_HEADERS_LACK
    }
    assert listed == expected
