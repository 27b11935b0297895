// The tab that lists the guest's listening ports, and previews one.
import { call, pathOf, poll } from "./api";
import { button, element, fill, fillIfChanged, note } from "./dom";
import type { Tab } from "./tab";

export const portsTab: Tab = ({ name, role, status, signal }) => {
  const list = element("div");
  const stage = element("div");

  async function addressOf(port: number): Promise<string> {
    return (await call<{ url: string }>("POST", pathOf(name, "preview"), { port })).url;
  }

  async function preview(port: number): Promise<void> {
    const frame = element("iframe", { title: `Preview of port ${port}`, referrerPolicy: "no-referrer" });
    // It keeps its own origin, which is not the page's. It cannot navigate the page.
    frame.sandbox.add("allow-scripts", "allow-same-origin", "allow-forms", "allow-modals");
    frame.src = await addressOf(port);
    fill(stage, note(`Below is the guest's port ${port}, which is no part of this page.`), frame);
  }

  function portView(port: number): HTMLElement {
    const actions = [
      button(`Preview ${port}`, () => preview(port)),
      button(`Open ${port} in a new tab`, async () => window.open(await addressOf(port), "_blank", "noopener,noreferrer")),
    ];
    return element("div", { className: "bar" }, element("strong", {}, `Port ${port}`), ...(role === "watch" ? [] : actions));
  }

  poll(signal, status, async () => {
    const ports = (await call<number[]>("GET", pathOf(name, "ports"))).sort((one, other) => one - other);
    fillIfChanged(list, ports, () => (ports.length ? ports.map(portView) : [note("Nothing in the guest listens.")]));
  });
  return [list, stage];
};
