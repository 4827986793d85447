// @ts-check
// The plots of a signal: one for each channel, over a shared time axis.

import { element } from "./dom.js";

const short = (number) => String(+number.toPrecision(3));

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Return the path through the known samples. Only a gap longer than their usual spacing breaks it. */
function pathOf(samples, low, high) {
  const known = [...samples.keys()].filter((at) => samples[at] !== null);
  const spacings = known.slice(1).map((at, before) => at - known[before]);
  const usual = spacings.toSorted((a, b) => a - b)[spacings.length >> 1] ?? 1;
  const steps = known.map((at, place) => {
    const height = high > low ? (high - samples[at]) / (high - low) : 0.5;
    const point = `${at},${(5 + 90 * height).toFixed(1)}`;
    return place && spacings[place - 1] < 2 * usual ? `L${point}` : `M${point}h0`;
  });
  return steps.join("");
}

function channelPlot(samples, name, isDistrusted) {
  const known = samples.filter((sample) => sample !== null);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const range = known.length ? `${short(low)} to ${short(high)}` : "empty";
  const words = `${name}: ${range}${isDistrusted ? " (distrusted)" : ""}`;
  const viewBox = `0 0 ${Math.max(samples.length - 1, 1)} 100`;
  const frame = { class: "signal", role: "img", "aria-label": words, preserveAspectRatio: "none", viewBox };
  const heading = element("h3", { ariaHidden: true, className: isDistrusted ? "bad" : "" }, words);
  return [heading, svg("svg", frame, svg("path", { class: "curve", d: pathOf(samples, low, high) }))];
}

function timeAxis({ length, unit }) {
  const marks = [0, length / 2, length].map((at) => (unit === "samples" ? Math.round(at) : short(at)));
  const words = marks.map((mark, at) => element("span", {}, at === 2 ? `${mark} ${unit}` : String(mark)));
  return element("div", { className: "axis" }, ...words);
}

export function signalPlots(signal) {
  const plots = signal.channels.flatMap((samples, at) =>
    channelPlot(samples, signal.channel_names[at], signal.distrusted_channels[at]),
  );
  return [...plots, timeAxis(signal.axis)];
}
