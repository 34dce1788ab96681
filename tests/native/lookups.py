"""Prints what libcuda.so.1 exports and what cuGetProcAddress hands out, as JSON.

Reads the exports and the (name, version, flags) to try from standard input. An address is given as
the first export that has it, and as the file that it is in.
"""

import ctypes
import json
import sys


class GpuSlot(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]


def file_of(address):
    place = GpuSlot()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(place))
    return place.file.decode()


def main():
    exports, questions = json.load(sys.stdin)
    driver = ctypes.CDLL("libcuda.so.1")
    present = [name for name in exports if hasattr(driver, name)]
    names = {ctypes.cast(driver[name], ctypes.c_void_p).value: name for name in reversed(present)}
    answers, files = {}, {file_of(address) for address in names}
    for name, version, flags in questions:
        for function in ("cuGetProcAddress", "cuGetProcAddress_v2"):
            found, status = ctypes.c_void_p(), ctypes.c_int(-1)
            arguments = (ctypes.byref(found), version, ctypes.c_uint64(flags), ctypes.byref(status))
            code = driver[function](name.encode(), *arguments)
            export = found.value and names.get(found.value, "no export")
            answers[f"{function} {name} {version} {flags}"] = [code, status.value, export]
            files |= {file_of(found.value)} if found.value else set()
    json.dump({"present": present, "answers": answers, "files": sorted(files)}, sys.stdout)


if __name__ == "__main__":
    main()
