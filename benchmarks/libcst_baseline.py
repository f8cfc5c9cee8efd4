"""The speed baseline: libcst parses each wrapper and each kernel of a torch 2.11 log, and no more."""

import re
import sys
from pathlib import Path

import libcst

text = "".join(re.findall(r"\[__output_code\] ?(.*\n)", Path(sys.argv[1]).read_text()))
wrappers = re.findall(r"Output code: \n(.*?)Output code written to", text, re.S)
kernels = re.findall(r"async_compile\.triton\('\w+', '''(.*?)''', device_str", text, re.S)
trees = [libcst.parse_module(source) for source in wrappers + kernels]
print(f"{len(wrappers)} wrappers, {len(kernels)} kernels")
