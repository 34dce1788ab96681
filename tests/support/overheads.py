"""Modules, stacks and graphs of a chosen size. `Program.load` runs this in a program."""

import ctypes

from cuda.bindings import driver as cuda

from jupyter_gpufrac.tour.tour_gpu import Gpu, check

gpu = Gpu()
stream = check(cuda.cuStreamCreate(1))


def ptx(table=8, stack=8):
    """A module with a variable and a kernel's stack of these sizes, in bytes.

    The kernel's argument is an index into both, so that no compiler can leave them out.
    """
    return f"""
        .version 6.3
        .target sm_75
        .address_size 64
        .visible .global .align 8 .b8 table[{table}];
        .visible .entry gpufrac_spin(.param .u64 index)
        {{
            .local .align 8 .b8 frame[{stack}];
            .reg .u64 %index, %own, %at, %word;
            ld.param.u64 %index, [index];
            mov.u64 %own, frame;
            mov.u64 %word, %globaltimer;
            st.local.u64 [%own], %word;
            add.u64 %own, %own, %index;
            ld.local.u64 %word, [%own];
            mov.u64 %at, table;
            add.u64 %at, %at, %index;
            st.global.u64 [%at], %word;
            ret;
        }}\0""".encode()


def module_kernel(image):
    return check(cuda.cuModuleGetFunction(check(cuda.cuModuleLoadData(image)), b"gpufrac_spin"))


def library_kernel(image):
    library = check(cuda.cuLibraryLoadData(image, [], [], 0, [], [], 0))
    return check(cuda.cuLibraryGetKernel(library, b"gpufrac_spin"))


def launch(kernel):
    arguments = ((0,), (ctypes.c_uint64,))
    return cuda.cuLaunchKernel(int(kernel), 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0)


def graph_of(kernels):
    check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
    for _ in range(kernels):
        gpu.launch("spin", 0, blocks=1, stream=stream)
    return check(cuda.cuStreamEndCapture(stream))
