// The server draws every page. This fetches it anew when it may have changed, and calls the API.
"use strict";

const main = document.querySelector("main");
const all = (selector) => [...document.querySelectorAll(selector)];
const chosen = () => all("input[form=chosen]:checked").map((box) => box.value);
const LOST = "The dashboard does not answer, so this page may be out of date.";

function say(text) {
  Object.assign(document.getElementById("alert"), { textContent: text, hidden: !text });
}

async function call(method, path, body) {
  const headers = { "X-Requested-With": "dashboard", "Content-Type": "application/json" };
  const answer = await fetch(`/api/${path}`, { method, headers, body: JSON.stringify(body) });
  if (!answer.ok) throw new Error((await answer.json()).detail);
  return answer.status === 204 ? null : answer.json();
}

// What the server last sent for each live part, so that one which has not changed is left alone.
const drawn = new Map(all("[data-live]").map((part) => [part.id, part.innerHTML]));

async function refresh() {
  const answer = await fetch(location.href);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (!answer.ok) throw new Error(fresh.querySelector(".lead")?.textContent ?? LOST);
  const kept = all("[data-live] :is(details[open], :checked)").map((each) => each.id);
  for (const part of fresh.querySelectorAll("[data-live]")) {
    if (drawn.get(part.id) === part.innerHTML) continue;
    drawn.set(part.id, part.innerHTML);
    document.getElementById(part.id).replaceChildren(...part.childNodes);
  }
  for (const each of kept.map((id) => document.getElementById(id))) {
    if (each) each.open = each.checked = true;
  }
  const { dataset } = fresh.querySelector("main");
  if ("stamp" in dataset) main.dataset.stamp = dataset.stamp;
  main.toggleAttribute("data-busy", "busy" in dataset);
  adjust();
}

async function watch() {
  let failed = false;
  while ("busy" in main.dataset || "stamp" in main.dataset) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    if (document.hidden) continue;
    try {
      if ("busy" in main.dataset || (await call("GET", "stamp")) !== main.dataset.stamp) {
        await refresh();
      }
      if (failed) say("");
      failed = false;
    } catch (error) {
      failed = true;
      say(error instanceof TypeError ? LOST : error.message);
    }
  }
}

// Offer only the buttons and fields that apply.
function adjust() {
  for (const button of all("#chosen button")) button.disabled = !chosen().length;
  const benchmark = document.querySelector("#start select")?.value;
  for (const label of all("[data-for]")) {
    label.hidden = label.control.disabled = !label.dataset.for.split(" ").includes(benchmark);
  }
}

async function start(form) {
  const order = Object.fromEntries([...new FormData(form)].filter(([, text]) => text.trim()));
  location.assign(`/sweeps/${(await call("POST", "sweeps", order)).id}`);
}

async function remove(one) {
  const ids = one ? [one] : chosen();
  const what = ids.length === 1 ? "this record" : `these ${ids.length} records`;
  if (!confirm(`Delete ${what}, and every copy in the folder? That cannot be undone.`)) return;
  await call("DELETE", `records?id=${ids.join(",")}`);
  if (one) location.assign("/records");
  else await refresh();
}

function attempt(action) {
  say("");
  action.catch((error) => say(error instanceof TypeError ? LOST : error.message));
}

document.addEventListener("click", ({ target: { dataset } }) => {
  if ("delete" in dataset) attempt(remove(dataset.delete));
  if ("stop" in dataset) attempt(call("POST", `sweeps/${dataset.stop}/stop`));
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const box of all("input[form=chosen]")) box.checked = target.checked;
  adjust();
});

document.getElementById("start")?.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(start(event.target));
});

const address = new URL(location.href);
address.searchParams.delete("token");
history.replaceState(null, "", address);
addEventListener("pageshow", adjust);
adjust();
watch();
