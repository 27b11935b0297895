// The list of all sandboxes.
import { create } from "./actions";
import { call, poll, type Sandbox } from "./api";
import { button, code, element, row, table } from "./dom";
import { addressOf, Summary } from "./summary";

export function listView(signal: AbortSignal): HTMLElement {
  const rows = new Map<string, { view: HTMLElement; summary: Summary }>();
  const body = element("tbody");
  const list = table(["Name", "State", "Command", "CPU", "Memory", "Actions"], body);
  const status = element("p", { className: "trouble", role: "status" });
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter", oninput: applyFilter });
  const welcome = element("div", { className: "empty", hidden: true },
    element("h2", {}, "No sandboxes yet"),
    element("p", {}, "Choose New sandbox, or start an agent in a project's directory:"),
    code("tinyvm run rootfs.img -- claude"));

  function applyFilter(): void {
    const wanted = filter.value.trim().toLowerCase();
    for (const [name, { view, summary }] of rows)
      view.hidden = ![name, summary.project.textContent, summary.state.textContent].join(" ").toLowerCase().includes(wanted);
  }

  function addRow(name: string): { view: HTMLElement; summary: Summary } {
    const summary = new Summary(refresh);
    const title = element("span", { className: "name" }, element("a", { href: addressOf(name) }, name), summary.project);
    const made = { summary, view: row(title, summary.state, summary.command, summary.usage.cpu.view, summary.usage.memory.view, summary.actions) };
    rows.set(name, made);
    return made;
  }

  const refresh = poll(signal, status, async () => {
    const sandboxes = await call<Sandbox[]>("GET", "sandboxes");
    const names = new Set(sandboxes.map(({ name }) => name));
    for (const [name, { view }] of rows) {
      if (names.has(name)) continue;
      view.remove();
      rows.delete(name);
    }
    sandboxes.forEach((sandbox, place) => {
      const { view, summary } = rows.get(sandbox.name) ?? addRow(sandbox.name);
      if (body.children[place] !== view) body.insertBefore(view, body.children[place] ?? null);
      summary.update(sandbox);
    });
    list.hidden = filter.hidden = !sandboxes.length;
    welcome.hidden = !list.hidden;
    applyFilter();
  });

  Object.assign(list, { className: "sandboxes", hidden: true });
  const add = Object.assign(button("New sandbox", () => create().then(refresh)), { className: "primary" });
  return element("div", {}, element("div", { className: "bar" }, element("h1", {}, "Sandboxes"), filter, add), status, list, welcome);
}
