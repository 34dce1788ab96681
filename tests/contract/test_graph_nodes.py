"""Graphs that are built node by node and then updated, as XLA builds them."""

import pytest

pytestmark = pytest.mark.any_driver

START = """
gpu = Gpu()
stream = check(cuda.cuStreamCreate(1))
source, target = Array(gpu, 4096), Array(gpu, 4096)

def fill(array, value):
    given = cuda.CUDA_MEMSET_NODE_PARAMS()
    given.dst, given.value, given.elementSize = array.address, value, 4
    given.width, given.height = array.length, 1
    return given

def copy(to, origin):
    given = cuda.CUDA_MEMCPY3D()
    given.srcMemoryType = given.dstMemoryType = cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE
    given.srcDevice, given.dstDevice = origin.address, to.address
    given.WidthInBytes, given.Height, given.Depth = 4096, 1, 1
    return given

def filling(value):
    graph = check(cuda.cuGraphCreate(0))
    return graph, check(cuda.cuGraphAddMemsetNode(graph, None, 0, fill(source, value), gpu.context))

def run(executable):
    check(cuda.cuGraphLaunch(executable, stream))
    check(cuda.cuStreamSynchronize(stream))
"""


@pytest.fixture(scope="module")
def program(module_machine):
    started = module_machine.program()
    started(START)
    return started


def test_a_node_runs_after_those_that_it_depends_on(program):
    program("""
        graph, first = filling(7)
        between = check(cuda.cuGraphAddEmptyNode(graph, [first], 1))
        check(cuda.cuGraphAddMemcpyNode(graph, [between], 1, copy(target, source), gpu.context))
        run(check(cuda.cuGraphInstantiate(graph, 0)))
    """)
    assert program("target[0], target[1023]") == [7, 7]


def test_an_update_changes_one_executable_and_not_its_graph(program):
    program("""
        graph, node = filling(1)
        updated = check(cuda.cuGraphInstantiate(graph, 0))
        check(cuda.cuGraphExecMemsetNodeSetParams(updated, node, fill(source, 2), gpu.context))
    """)
    assert program("run(updated); source[0]") == 2
    assert program("run(check(cuda.cuGraphInstantiate(graph, 0))); source[0]") == 1


def test_a_child_graph_is_copied_and_can_be_replaced(program):
    program("""
        child, parent = filling(3)[0], check(cuda.cuGraphCreate(0))
        node = check(cuda.cuGraphAddChildGraphNode(parent, None, 0, child))
        check(cuda.cuGraphDestroy(child))
        executable = check(cuda.cuGraphInstantiate(parent, 0))
    """)
    assert program("run(executable); source[0]") == 3
    program("check(cuda.cuGraphExecChildGraphNodeSetParams(executable, node, filling(4)[0]))")
    assert program("run(executable); source[0]") == 4


def test_a_capture_can_add_to_a_graph(program):
    program("""
        graph, first = filling(5)
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        check(cuda.cuStreamBeginCaptureToGraph(stream, graph, [first], None, 1, mode))
        check(cuda.cuMemcpyDtoDAsync(target.address, source.address, 4096, stream))
        check(cuda.cuStreamEndCapture(stream))
    """)
    assert program("run(check(cuda.cuGraphInstantiate(graph, 0))); target[0]") == 5
