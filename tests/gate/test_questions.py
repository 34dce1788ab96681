"""A parked process gets true answers to its questions, and stays parked."""

import pytest

pytestmark = pytest.mark.any_driver


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


@pytest.fixture
def claim(broker):
    return broker.claim(0.5, key="the test's")


@pytest.fixture
def program(claim):
    started = claim.program().load("questions.py")
    yield started
    started.kill()


def test_every_answer_is_the_one_that_the_driver_gave(module_machine, claim, program):
    names = program("[question[0] for question in QUESTIONS]")
    awake = program("[ask(*question) for question in QUESTIONS]")
    assert sum(answer[0] == 0 for answer in awake) > 100
    claim.park()
    for index, name in enumerate(names):
        assert program(f"ask(*QUESTIONS[{index}])") == awake[index], name
        assert program.pid not in module_machine.on_card(), f"{name} woke the process"


def test_a_new_thread_can_bind_a_context_and_ask(module_machine, claim, program):
    total = program("gpu.memory()[1]")
    claim.park()
    program("""
        from concurrent.futures import ThreadPoolExecutor
        thread = ThreadPoolExecutor(1)
        def on_thread(call, *arguments):
            return thread.submit(call, *arguments).result()
    """)
    assert program("int(on_thread(cuda.cuCtxGetCurrent)[1])") == 0
    assert program("code_of(on_thread(cuda.cuMemGetInfo))") == 201
    program("check(on_thread(cuda.cuCtxSetCurrent, check(cuda.cuDevicePrimaryCtxRetain(0))))")
    assert program("on_thread(cuda.cuMemGetInfo)[2]") == total
    assert program.pid not in module_machine.on_card()
    program("check(on_thread(cuda.cuMemAlloc, MiB))")  # the driver must now have that context
    assert program.pid in module_machine.on_card()


def test_contexts_pushed_and_popped_while_parked_are_so_afterwards(claim, program):
    program("other = check(cuda.cuCtxCreate(None, 0, 0))")
    claim.park()
    program("check(cuda.cuCtxPopCurrent()); check(cuda.cuCtxPushCurrent(gpu.context))")
    assert claim["state"] == "parked"
    program("gpu.wait()")
    popped = program("[int(cuda.cuCtxPopCurrent()[1]) for _ in range(2)]")
    assert popped == [program("int(gpu.context)")] * 2
    assert program("int(check(cuda.cuCtxGetCurrent()))") == 0


def test_a_question_with_no_kept_answer_wakes_the_process_and_is_answered(claim, program):
    claim.park()
    assert program("ask('cuFuncGetAttribute', OUT, 4, function)")[0] == 0
    assert claim["parked"] == 0


def test_an_answer_about_a_kernel_is_not_kept_once_the_kernel_has_changed(claim, program):
    program("""
        ask("cuFuncGetAttribute", OUT, 8, function)
        assert ask("cuFuncSetAttribute", function, 8, 1024) == [0]
    """)
    changed = "ask('cuFuncGetAttribute', OUT, 8, function)"
    claim.park()
    assert program(changed) == program(changed)
    assert program(changed)[1].startswith("0004")
