// Runs a comparison of the chosen models, and shows its report.

import { compare } from "./api.js";
import { chosen, settings } from "./controls.js";
import { find } from "./dom.js";

const form = find("#comparison form");
const [running, outcome, fault] = ["#running", "#outcome", "#comparison .fault"].map(find);
let attempt = null;

function request() {
  if (!chosen().length) throw new Error("Choose at least one model.");
  const { counts, n, budget } = form.elements;
  return {
    models: chosen().map((model) => model.id),
    steps: counts.value.split(/[\s,;]+/).filter(Boolean).map((text) => Number(text) || text),
    n: n.value ? +n.value : null,
    budget: budget.value ? budget.value / 1e3 : null,
    report: true,
    ...settings(chosen()),
  };
}

function showProgress({ stage, done }) {
  running.querySelector("span").textContent = stage;
  running.querySelector("progress").value = done;
}

function showReport(page) {
  const link = outcome.querySelector("a");
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
  outcome.querySelector("iframe").srcdoc = page;
  outcome.hidden = false;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (attempt) return;
  attempt = new AbortController();
  [running.hidden, outcome.hidden, fault.textContent] = [false, true, ""];
  showProgress({ stage: "starting", done: 0 });
  try {
    showReport((await compare(request(), attempt.signal, showProgress)).report);
  } catch (error) {
    fault.textContent = attempt.signal.aborted ? "Cancelled." : error.message;
  }
  if (running.contains(document.activeElement)) form.querySelector("button").focus();
  [running.hidden, attempt] = [true, null];
});

running.querySelector("button").addEventListener("click", () => attempt.abort());
