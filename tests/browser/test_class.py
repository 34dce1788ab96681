"""What a student and the admin see on an overcommitted, booked GPU."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE, Lab, write_notebook
from tests.support.jupyter import Hub

pytestmark = [pytest.mark.thorough, pytest.mark.gpus("2x1GiB")]
PROFILES = [
    {"slug": "class", "display_name": "The class", "gpu_guarantee": 0.75, "gpu_pool": "class"},
    {"slug": "own", "display_name": "Research", "gpu_guarantee": 0.5, "gpu_pool": "default"},
]
WORKS = """
    gpu = Gpu(); cuda.cuMemAlloc(700 * MiB)
    def work():
        while True:
            cuda.cuCtxSetCurrent(gpu.context), gpu.spin(0.01), gpu.wait()
    threading.Thread(target=work).start()
"""


@pytest.fixture(scope="module")
def broker(module_machine):
    pools = {"class": {"gpus": [1], "overcommit": 3}}
    broker = module_machine.broker(pools=pools, idle_after=600, max_wait=600)
    broker.client.book(pool="class", group="students", start="now", seconds=3600)
    return broker


@pytest.fixture(scope="module")
def hub(module_machine, broker):
    return Hub(module_machine, PROFILES, admin_page=True, lab=True)


def test_a_student_is_told_of_turns_and_sees_their_place_in_line(
    module_machine, broker, hub, visit
):
    hub.add_to_group("students", "student")
    student = visit("student")
    student.page.goto(f"{hub.url}/hub/spawn")
    expect(student.page.get_by_text("Yours in turn: 753 MiB (75% of a GPU)")).to_be_visible()
    expect(student.page.get_by_text("Always yours: 502 MiB (50% of a GPU)")).to_be_visible()
    student.shoot("form-class")
    (other := broker.claim(0.75, user=HOSTILE, groups=["students"]).program())(WORKS)

    write_notebook(
        module_machine.folder / "lesson.ipynb",
        "from tour_gpu import *\ndata = Array(Gpu(), 2**29)\nprint('filled')",
    )
    hub.spawn("student", {"gpu_profile": "class"})
    student.page.goto(f"{hub.url}/user/student/lab/tree/lesson.ipynb")
    expect(student.page.get_by_text("| Idle")).to_be_visible()
    output = (lab := Lab(student.page)).run(0)
    expect(lab.state).to_have_text("number 1 in line")
    expect(output).to_contain_text("You are number 1 in line.")
    lab.item.click()
    student.shoot("line")
    admin = visit("admin")
    admin.page.goto(f"{hub.url}/services/gpufrac/")
    expect(admin.page.get_by_text("overcommit 3, booked for students")).to_be_visible()
    expect(admin.page.locator("#claims")).to_contain_text("in line")
    admin.shoot("admin-class")
    other.kill()
    expect(output).to_contain_text("filled")

    broker.client.disable()
    expect(lab.state).to_have_text("not managed")
    expect(admin.page.get_by_text("gpufrac is disabled on this node")).to_be_visible()
    student.shoot("disabled")
    broker.kill()
    student.page.reload()
    expect(lab.state).to_have_text("not managed")
    assert [student.is_unharmed(), admin.is_unharmed()] == [True, True]
