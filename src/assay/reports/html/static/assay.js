// Shortcuts and local times. Every page works without this file.
"use strict";

// A second key press must not relabel a case while its first label is on the way.
let sending = null;
const release = () => (sending = null);

addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (sending) return event.preventDefault();
  sending = event.target;
  // Without the Navigation API, nothing tells that the person has stopped the request.
  if (!window.navigation) setTimeout(release, 2000);
});
addEventListener("pageshow", release);
window.navigation?.addEventListener("navigateerror", release);

addEventListener("beforeunload", (event) => {
  const isLost = (box) => box.form !== sending && box.value !== box.defaultValue;
  if (![...document.querySelectorAll("textarea")].some(isLost)) return;
  event.preventDefault();
  release();
});

addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, textarea, select")) return;
  const key = event.key.toLowerCase();
  const target = [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.focus();
  else target.click();
});

// A page kept for Back must show the filters of its list, and not those last typed.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  for (const form of document.forms) if (form.method === "get") form.reset();
});

// Filters that are not in use stay out of the address.
addEventListener("formdata", (event) => {
  if (event.target.method !== "get") return;
  for (const [name, value] of [...event.formData]) {
    if (value === "") event.formData.delete(name);
  }
}, true);

const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
for (const time of document.querySelectorAll("time")) {
  const date = new Date(time.dateTime);
  if (Number.isNaN(date.getTime())) continue;
  time.title = time.textContent;
  time.textContent = moment.format(date);
}
