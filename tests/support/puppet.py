"""Runs in a process of its own, and evaluates the Python that a test sends it, line by line."""

import ast
import ctypes
import json
import os
import sys
import threading
import time

import pynvml
from cuda.bindings import driver as cuda

from jupyter_gpufrac.tour.tour_gpu import Array, Gpu, check, expected_word

MiB = 2**20


def code_of(answer):
    return int(answer[0])


def checkpoint(verb, pid, timeout_ms=0):
    """The result of one of the checkpoint calls; for GetState, the state or minus the error."""
    function = getattr(ctypes.CDLL("libcuda.so.1"), f"cuCheckpointProcess{verb}")
    if verb != "GetState":
        return function(pid, (ctypes.c_uint64 * 8)(timeout_ms))
    state = ctypes.c_int()
    return -function(pid, ctypes.byref(state)) or state.value


def card(index=0):
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(index)


def card_memory(index=0):
    return pynvml.nvmlDeviceGetMemoryInfo(card(index), version=pynvml.nvmlMemory_v2)


def card_processes(index=0):
    return [
        (p.pid, p.usedGpuMemory) for p in pynvml.nvmlDeviceGetComputeRunningProcesses(card(index))
    ]


def evaluate(source, names):
    body = ast.parse(source).body
    last = ast.Expression(body.pop().value) if isinstance(body[-1], ast.Expr) else None
    exec(compile(ast.Module(body, []), "<test>", "exec"), names)
    return last and eval(compile(last, "<test>", "eval"), names)


if __name__ == "__main__":
    modules = {"cuda": cuda, "os": os, "threading": threading, "time": time}
    names = {
        **globals(),
        **modules,
        "Array": Array,
        "Gpu": Gpu,
        "check": check,
        "expected_word": expected_word,
    }
    for line in sys.stdin:
        try:
            answer = {"value": evaluate(json.loads(line), names)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer, default=repr), flush=True)
