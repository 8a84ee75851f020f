// Keeps the panels and the code in step with the controls.

import { key, listModels } from "./api.js";
import { asCurl, asPython } from "./code.js";
import "./comparison.js";
import { chosen, form, offer, refresh, requestFor } from "./controls.js";
import { find } from "./dom.js";
import { Panel } from "./panel.js";

const panels = new Map();
let latest = new AbortController();

async function update(changed) {
  latest.abort(); // the server then drops that work
  const { signal } = (latest = new AbortController());
  refresh(changed);
  const shown = chosen().map((model) => panels.get(model));
  find("#panels").replaceChildren(...shown.map((panel) => panel.element));
  find("#code").hidden = !shown.length;
  find("#trouble").textContent = shown.length ? "" : "Choose at least one model.";
  for (const panel of shown) panel.element.ariaBusy = true;

  const requests = chosen().map(requestFor);
  find("#curl").textContent = asCurl(requests);
  find("#python").textContent = asPython(requests);
  // One at a time, so that no latency has another model's work in it.
  for (const [index, panel] of shown.entries()) await panel.show(requests[index], signal);
}

const complain = (error) => (find("#trouble").textContent = error.message);

/** The models, once the visitor has given a key that works, if one is needed. */
async function signIn() {
  const gate = find("#gate");
  for (;;) {
    try {
      const models = await listModels();
      [gate.hidden, find(".layout").hidden] = [true, false];
      return models;
    } catch (error) {
      if (error.status !== 401) throw error;
    }
    [gate.hidden, find(".layout").hidden] = [false, true];
    gate.querySelector(".fault").textContent = key.get() ? "That is not a key of this server." : "";
    gate.elements.key.select();
    await new Promise((resolve) => (gate.onsubmit = (event) => resolve(event.preventDefault())));
    key.set(gate.elements.key.value);
  }
}

async function start() {
  const models = await signIn();
  for (const model of models) panels.set(model, new Panel(model));
  offer(models);
  form.addEventListener("input", (event) => update(event.target).catch(complain));
  find("#shuffle").addEventListener("click", () => {
    form.elements.seed.value = Math.floor(1e6 * Math.random());
    update().catch(complain);
  });
  await update();
}

form.addEventListener("submit", (event) => event.preventDefault());
for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", () => navigator.clipboard.writeText(find(`#${button.dataset.copy}`).textContent));
}
start().catch(complain);
