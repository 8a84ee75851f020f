// States on canvases.

import { make } from "./dom.js";

const SIDE = 600;
const REACH = 2.1; // of the view of points, from its centre
export const RUNG_COLOURS = ["#dc2626", "#b45309", "#047857", "#0e7490", "#7c3aed", "#be185d", "#4d7c0f"];

/** Paths (times, n, 2), and over them those of a few samples at other rungs. */
export function drawPaths(trajectory, rungs) {
  const canvas = make("canvas", { width: SIDE, height: SIDE });
  const pen = canvas.getContext("2d");
  const place = ([x, y]) => [((1 + x / REACH) * SIDE) / 2, ((1 - y / REACH) * SIDE) / 2];

  function lines(states, colour, width) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineJoin: "round" });
    states[0].forEach((_, sample) => {
      pen.beginPath();
      for (const state of states) pen.lineTo(...place(state[sample]));
      pen.stroke();
    });
  }
  function dots(points, colour, radius) {
    pen.fillStyle = colour;
    for (const point of points) {
      pen.beginPath();
      pen.arc(...place(point), radius, 0, 2 * Math.PI);
      pen.fill();
    }
  }

  pen.fillStyle = "#f8fafc";
  pen.fillRect(0, 0, SIDE, SIDE);
  pen.globalAlpha = rungs.length > 1 ? 0.35 : 1;
  lines(trajectory, "#47556988", 1.6);
  dots(trajectory[0], "#94a3b8", 2.5);
  dots(trajectory.at(-1), "#2563ebcc", 4.5);
  pen.globalAlpha = 1;
  rungs.forEach((states, rung) => {
    lines(states, RUNG_COLOURS[rung], 2.6);
    dots(states.slice(1).flat(), RUNG_COLOURS[rung], Math.max(2, 5.5 - rung));
  });
  return canvas;
}

/** Images (n, channels, height, width) in a square grid. Of more than three channels, the first three. */
export function drawImages(images) {
  const columns = Math.ceil(Math.sqrt(images.length));
  const [height, width] = [images[0][0].length, images[0][0][0].length];
  const size = { width: columns * width, height: Math.ceil(images.length / columns) * height };
  const canvas = make("canvas", { ...size, className: "pixels" });
  images.forEach((image, index) => {
    const pixels = new ImageData(width, height);
    pixels.data.fill(255);
    for (const colour of [0, 1, 2]) {
      const values = image[image.length < 3 ? 0 : colour].flat();
      values.forEach((value, at) => (pixels.data[4 * at + colour] = 127.5 * (value + 1)));
    }
    canvas.getContext("2d").putImageData(pixels, (index % columns) * width, Math.floor(index / columns) * height);
  });
  return canvas;
}
