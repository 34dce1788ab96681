import json
import re

MiB = 2**20


def test_status_shows_gpus_claims_and_jobs_through_a_park_and_a_resume(machine):
    broker = machine.broker(idle_after=600)
    claim = broker.claim("128MiB", 0.5, user="[bold]\x1b[2Jname")
    program = claim.program()
    program.fill("64 * MiB")
    held, job = machine.on_card()[program.pid], broker.submit(0.1, "echo", "two words")
    assert job.wait() == 0

    def listed():
        status = json.loads(machine.gpufrac("status", "--json").stdout)
        (gpu,), (shown,) = status["gpus"], status["claims"]
        assert {
            "index": 0,
            "name": "Simulated GPU 512 MiB",
            "memory_total": 512 * MiB,
        }.items() <= gpu.items()
        assert {
            "id": claim.id,
            "kind": "notebook",
            "gpu": gpu["uuid"],
            "guarantee": 128 * MiB,
        }.items() <= shown.items()
        assert {"id": job.id, "state": "done", "exit_code": 0}.items() <= status["jobs"][0].items()
        return gpu["memory_used"], shown["used"], shown["parked"], shown["state"]

    assert listed() == (held, held, 0, "active")
    assert machine.gpufrac("park").stdout.startswith("Parked 69 MiB.")
    assert listed() == (0, 0, held, "parked")
    rows = [" ".join(line.split()) for line in machine.gpufrac("status").stdout.splitlines()]
    assert rows[1].startswith("0 Simulated GPU 512 MiB 512 MiB 0 MiB 374 MiB ")
    begins = f"{claim.id} [bold]\\x1b[2Jname 0 128 MiB 251 MiB 0 MiB 69 MiB parked, idle since "
    assert any(row.startswith(begins) for row in rows)
    assert re.search(r"0\.1 done \d+ s echo 'two words'$", rows[-1])
    assert machine.gpufrac("resume", claim.id).stdout == "69 MiB is on the GPU.\n"
    assert listed() == (held, held, 0, "active")
