// One model's result.

import { sample } from "./api.js";
import { make } from "./dom.js";
import { drawImages, drawPaths, RUNG_COLOURS } from "./drawing.js";

const RUNG_SAMPLES = 10;

export class Panel {
  constructor(model) {
    this.model = model;
    this.facts = make("p", { className: "facts" });
    this.picture = make("div", { className: "picture" });
    this.element = make("section", { className: "card panel", ariaLabel: model.id }, make("h2", {}, model.id));
    this.element.append(this.facts, this.picture);
  }

  async show(request, signal) {
    try {
      const reply = await sample(request, signal); // timed as a caller's would be, with no trajectory
      const parts = await this.#draw(request, reply, signal);
      const milliseconds = 1e3 * Object.values(reply.timing).reduce((sum, seconds) => sum + seconds);
      const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
      this.facts.textContent = `${milliseconds.toFixed(1)} ms for ${request.n} · ${count(reply.nfe, "evaluation")}`;
      this.picture.replaceChildren(...parts);
    } catch (error) {
      if (signal.aborted) return;
      this.facts.textContent = "";
      this.picture.replaceChildren(make("p", { className: "fault", role: "alert" }, error.message));
    }
    this.element.ariaBusy = false;
  }

  async #draw(request, reply, signal) {
    const { id, shape, steps, labels } = this.model;
    const trace = async (changes) => (await sample({ ...request, trajectory: true, decode: false, ...changes }, signal)).trajectory;
    const caption = (...parts) => make("p", { className: "caption" }, ...parts);
    const described = (canvas, text) => Object.assign(canvas, { role: "img", ariaLabel: `${id}: ${text}` });

    if (shape.length === 3) {
      const states = (await trace({ n: 1 })).map(drawImages);
      const strip = make("div", { className: "states", style: `--side: ${states.length > 20 ? 1 : 2.5}rem` }, ...states);
      const names = reply.labels?.map((label) => labels[label]).join(", ");
      return [
        described(drawImages(reply.samples), "samples"),
        ...(names ? [caption(names)] : []),
        caption("The first sample, step by step"),
        described(strip, "each step's state"),
      ];
    }
    if (String(shape) !== "2") return [make("pre", { tabIndex: 0 }, reply.samples.map((one) => JSON.stringify(one)).join("\n"))];

    const counts = (steps.counts ?? []).filter((count) => count <= request.steps).slice(0, RUNG_COLOURS.length);
    const rungs = await Promise.all(counts.map((count) => trace({ steps: count, n: RUNG_SAMPLES })));
    const legend = counts.map((count, rung) => make("b", { style: `color: ${RUNG_COLOURS[rung]}` }, count > 1 ? `d=1/${count}` : "d=1"));
    return [
      described(drawPaths(await trace({}), rungs), "paths from noise to samples"),
      caption(...(legend.length ? ["Rung by rung: ", ...legend] : ["From noise to samples (blue)"])),
    ];
  }
}
