// The form, and the request that it stands for.

import { find, make } from "./dom.js";

const STEP_COUNTS = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128];
const LEAD_IN = 1 / 16; // the steps that bring noise to a jump's start, which a Shortcut model also takes
const FIRST_SHOWN = 4;

export const form = find("#controls");
const fields = form.elements;
let models = [];

export function offer(served) {
  models = served;
  const alike = models.filter((model) => String(model.shape) === String(models[0].shape));
  const boxes = models.map((model) => {
    const box = make("input", { type: "checkbox", checked: alike.slice(0, FIRST_SHOWN).includes(model) });
    return make("label", {}, box, model.id, make("small", { ariaHidden: true }, model.shape.join("×")));
  });
  find("#models").replaceChildren(...boxes);
  fields.steps.max = STEP_COUNTS.length - 1;
  fields.steps.value = 0;
}

export function chosen() {
  const boxes = form.querySelectorAll("#models input");
  return models.filter((_, index) => boxes[index].checked);
}

/** Shows the controls that the chosen models have a use for, with their values. */
export function refresh(changed) {
  const { t, r, label, condition } = fields;
  if (+r.value <= +t.value) changed === t ? r.stepUp((t.value - r.value) / LEAD_IN + 1) : (t.value = r.value - LEAD_IN);

  const classes = chosen().find((model) => model.labels.length)?.labels ?? [];
  if (label.dataset.classes !== JSON.stringify(classes)) {
    label.dataset.classes = JSON.stringify(classes);
    label.replaceChildren(new Option("drawn from the seed", ""), ...classes.map((name, index) => new Option(name, index)));
  }
  const shapes = Object.assign({}, ...chosen().map((model) => model.conditions));
  if (condition.dataset.shapes !== JSON.stringify(shapes)) {
    condition.dataset.shapes = JSON.stringify(shapes);
    condition.value = JSON.stringify(Object.fromEntries(Object.entries(shapes).map(([name, shape]) => [name, zeros(shape)])));
  }

  const jumps = fields.way.value === "jump";
  const used = {
    steps: !jumps,
    t: jumps,
    r: jumps,
    label: classes.length,
    guidance: chosen().some((model) => model.guidance),
    condition: Object.keys(shapes).length,
  };
  for (const [name, isUsed] of Object.entries(used)) {
    const field = fields[name].closest(".field");
    const value = name === "steps" ? STEP_COUNTS[fields.steps.value] : fields[name].value;
    field.hidden = !isUsed;
    field.querySelector("b")?.replaceChildren(value);
    if (fields[name].type === "range") fields[name].ariaValueText = value;
  }
}

/** The seed, label, guidance and condition, as far as all of these models take them. */
export function settings(some) {
  const request = { seed: Number(fields.seed.value) };
  if (!Number.isSafeInteger(request.seed)) throw new Error("The seed must be a whole number below 2⁵³.");
  if (fields.label.value && some.every((model) => model.labels.length)) request.label = +fields.label.value;
  if (+fields.guidance.value !== 1 && some.every((model) => model.guidance)) request.guidance = +fields.guidance.value;
  const names = Object.keys(some[0].conditions);
  if (names.length) {
    try {
      const given = JSON.parse(fields.condition.value);
      request.condition = Object.fromEntries(names.map((name) => [name, given[name]]));
    } catch (error) {
      throw new Error(`The condition must be a JSON object: ${error.message}`);
    }
  }
  return request;
}

export function requestFor(model) {
  const n = model.decoder?.kind === "vae" ? 1 : String(model.shape) === "2" ? 200 : 4;
  return { model: model.id, ...grid(), n, ...settings([model]) };
}

function grid() {
  if (fields.way.value === "steps") return { steps: STEP_COUNTS[fields.steps.value] };
  const [t, r] = [+fields.t.value, +fields.r.value];
  return t ? { times: [...Array.from({ length: t / LEAD_IN + 1 }, (_, step) => step * LEAD_IN), r] } : { t, r };
}

const zeros = ([length, ...rest]) => (length ? Array.from({ length }, () => zeros(rest)) : 0);
