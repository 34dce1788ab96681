// Keeps an open spawn form up to date, without losing the user's choice or the keyboard's place.
(() => {
  const INTERVAL = 3000;
  const TIMEOUT = 15000;
  const SUBMITTED = "gpufrac-submitted";
  const fieldset = document.getElementById("gpufrac-profiles");
  const { spawnUrl, updatesUrl } = fieldset.dataset;
  const userAndServer = location.pathname.startsWith(spawnUrl) ? location.pathname.slice(spawnUrl.length) : "";
  const parts = [...fieldset.querySelectorAll("[data-live]")];
  const drawn = new Map(parts.map((part) => [part, part.innerHTML]));
  const radios = () => [...fieldset.querySelectorAll("[type=radio]")];
  const box = () => fieldset.querySelector("[type=checkbox]");
  const failure = () => document.querySelector(".spawn-error-msg");

  // After a failed start, the hub draws the form of the default server, even for a named one.
  const submitted = failure() && JSON.parse(sessionStorage.getItem(SUBMITTED));
  // This is kept while the profile is unavailable, so that it is selected again when it returns.
  const wanted = submitted || { slug: radios().find((radio) => radio.checked)?.value, ticked: box()?.checked };

  function showWanted() {
    wanted.slug ??= radios().find((radio) => radio.checked)?.value;
    for (const radio of radios()) radio.checked = radio.value === wanted.slug && !radio.disabled;
    if (box() && wanted.ticked !== undefined) box().checked = wanted.ticked;
  }

  function redraw(fresh) {
    const focused = document.activeElement;
    for (const part of parts) {
      const html = fresh.querySelector(`[data-live=${part.dataset.live}]`).innerHTML;
      if (html !== drawn.get(part)) part.innerHTML = html;
      drawn.set(part, html);
    }
    showWanted();
    if (!focused.isConnected) {
      const inputs = [...fieldset.querySelectorAll("input:enabled:not([type=hidden])")];
      const same = inputs.find((input) => input.name === focused.name && input.value === focused.value);
      (same ?? inputs[0])?.focus({ preventScroll: true });
    }
  }

  // The hub shows a failed start in a red banner. If the cause is an outage, that banner stands in
  // for the form's own notice, and goes when the outage is over.
  function tidyOutageBanner() {
    const notice = fieldset.querySelector("[data-live=notice]");
    const tellsOfOutage = (element) => Boolean(element?.textContent.includes(fieldset.dataset.outage));
    if (tellsOfOutage(failure()) && !tellsOfOutage(notice)) failure().remove();
    notice.hidden = tellsOfOutage(failure());
  }

  function sayIfStale(text) {
    const stale = document.getElementById("gpufrac-stale");
    stale.className = text && "alert alert-warning";
    if (stale.textContent !== text) stale.textContent = text;
  }

  async function update() {
    const options = { redirect: "manual", signal: AbortSignal.timeout(TIMEOUT) };
    const response = await fetch(updatesUrl + userAndServer, options).catch(() => null);
    const html = response?.ok ? await response.text().catch(() => "") : "";
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(fieldset.id);
    if (fresh) {
      redraw(fresh);
      tidyOutageBanner();
      sayIfStale("");
    } else if (!response || response.ok || response.status >= 500) {
      sayIfStale("JupyterHub is not answering, so this form may be out of date. It will update when JupyterHub is back.");
    } else {
      sayIfStale("This form is out of date, and you may have been logged out. Reload the page.");
    }
  }

  async function poll() {
    if (!document.hidden) await update();
    setTimeout(poll, INTERVAL);
  }

  fieldset.addEventListener("change", ({ target }) => {
    if (target.type === "radio") wanted.slug = target.value;
    else wanted.ticked = target.checked;
  });
  fieldset.form.addEventListener("submit", () => sessionStorage.setItem(SUBMITTED, JSON.stringify(wanted)));
  showWanted();
  tidyOutageBanner();
  setTimeout(poll, INTERVAL);
})();
