// A sandbox's CPU and memory, now and as a line over the last two minutes.
import type { Sandbox } from "./api";
import { element } from "./dom";

const SAMPLES = 60;
const HEIGHT = 20;
const SVG = "http://www.w3.org/2000/svg";

class Gauge {
  readonly view: HTMLElement;
  private readonly values: number[] = [];
  private readonly line = document.createElementNS(SVG, "polyline");
  private readonly figure = new Text("–");

  /** The line's top stands for `scale`, or for the largest value. */
  constructor(label: string, private readonly unit: string, private readonly scale: number) {
    const chart = document.createElementNS(SVG, "svg");
    chart.setAttribute("viewBox", `0 -1 ${SAMPLES} ${HEIGHT + 2}`);
    chart.ariaHidden = "true";
    chart.append(this.line);
    this.view = element("span", { className: "gauge", title: label }, chart, this.figure);
  }

  add(value: number): void {
    this.values.push(value);
    if (this.values.length > SAMPLES) this.values.shift();
    const top = Math.max(this.scale, ...this.values);
    const start = SAMPLES - this.values.length;
    this.line.setAttribute("points", this.values.map((each, i) => `${start + i},${(HEIGHT * (1 - each / top)).toFixed(1)}`).join(" "));
    this.figure.data = `${Math.round(value)}${this.unit}`;
  }
}

export class Usage {
  readonly cpu = new Gauge("CPU", "%", 100);
  readonly memory = new Gauge("Memory", " MiB", 128);
  private last: Sandbox | undefined;

  add(now: Sandbox): void {
    // A refresh after an action comes too soon to tell a rate.
    if (this.last && now.time_ms - this.last.time_ms < 1000) return;
    if (this.last) this.cpu.add((100 * Math.max(0, now.cpu_ms - this.last.cpu_ms)) / (now.time_ms - this.last.time_ms));
    this.memory.add(now.memory_bytes / 2 ** 20);
    this.last = now;
  }
}
