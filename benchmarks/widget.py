"""From a change of state to its showing in the status bar, in Chromium under `jupyter lab`."""

import shutil
import sys
from collections import defaultdict
from statistics import median

from playwright.sync_api import sync_playwright

from jupyter_gpufrac.local.jupyter_api import Kernel

from .bench import bench, show

ROUNDS, IDLE_AFTER = 30, 0.6
# Notes when each word is drawn: on the frame after it has changed.
WATCH = """() => {
    window.drawn = {};
    const item = document.querySelector('.gpufrac-state');
    new MutationObserver(() => {
        const word = item.textContent;
        requestAnimationFrame(() => drawn[word] ??= Date.now() / 1000);
    }).observe(item, {subtree: true, characterData: true, childList: true});
}"""
THREAD = """
def later():
    time.sleep({}); cuda.cuCtxSetCurrent(gpu.context)
    global worked; worked = time.time(); gpu.spin(0)
threading.Thread(target=later).start()
"""


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        sys.exit("This needs `chromium` on PATH.")
    delays: dict[str, list[float]] = defaultdict(list)
    with bench("1x1GiB", f"--Broker.idle_after={IDLE_AFTER}") as on, sync_playwright() as driver:
        kernel: Kernel = on.stack.start_kernel("--GPUFrac.gpu_guarantee=0.5")
        kernel.run("import threading, time; from tour_gpu import *; gpu = Gpu()")
        (claim,) = on.broker.status()["claims"]
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"{kernel.url.partition('/api/')[0]}/lab?token={kernel.token}")
        page.wait_for_selector(".gpufrac-status[data-state=idle]")
        page.evaluate(WATCH)

        def drawn(word: str) -> float:
            moment = float(page.wait_for_function(f"drawn['{word}']").json_value())
            page.evaluate("drawn = {}")
            return moment

        def last_event() -> float:
            return float(on.broker.events(limit=1)[0]["time"])

        for turn in range(ROUNDS):
            source = THREAD.format(IDLE_AFTER + 0.6 + turn / 150)
            began = float(kernel.run(f"{source}\ntime.time()"))
            delays["active, as a cell begins"].append(drawn("active") - began)
            delays["idle, as it falls due"].append(drawn("idle") - began - IDLE_AFTER)
            shown = drawn("active")
            drawn("idle")
            delays["active, as a thread works"].append(shown - float(kernel.run("worked")))
            drawn("idle")
            on.broker.move("park", claim["id"])
            delays["parked, as a park ends"].append(drawn("parked") - last_event())
            on.broker.move("resume", claim["id"])
            delays["active, as a resume ends"].append(drawn("active") - last_event())
            drawn("idle")
    show(
        ["the status bar says", "median", "worst"],
        (
            (case, f"{1000 * median(times):.0f} ms", f"{1000 * max(times):.0f} ms")
            for case, times in delays.items()
        ),
    )


if __name__ == "__main__":
    main()
