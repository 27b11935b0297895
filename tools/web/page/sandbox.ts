// A sandbox's own page: its summary, and one of its tabs.
import { call, type Link, pathOf, poll, Refusal, type Sandbox } from "./api";
import { changesTab } from "./changes";
import { element, fill } from "./dom";
import { linksTab } from "./links";
import { portsTab } from "./ports";
import { commandsTab, networkTab } from "./record";
import { sessionsTab } from "./sessions";
import { addressOf, Summary } from "./summary";
import type { Tab } from "./tab";

const TABS: [key: string, title: string, build: Tab][] = [
  ["terminals", "Terminals", sessionsTab],
  ["commands", "Commands", commandsTab],
  ["network", "Network", networkTab],
  ["changes", "Changes", changesTab],
  ["ports", "Ports", portsTab],
  ["links", "Links", linksTab],
];

export interface SandboxView {
  name: string;
  view: HTMLElement;
  showTab(key: string | null): void;
}

export function sandboxView(name: string, { role }: Link, signal: AbortSignal): SandboxView {
  const status = element("p", { className: "trouble", role: "status" });
  const panel = element("section");
  const tabs = TABS.filter(([key]) => key !== "links" || role === "owner");
  const anchors = tabs.map(([key, title]) => element("a", { href: addressOf(name, key) }, title));
  let tabLife = new AbortController();
  let hasBeenSeen = false;

  const summary: Summary = new Summary(poll(signal, status, async () => {
    try {
      summary.update(await call<Sandbox>("GET", pathOf(name)));
      hasBeenSeen = true;
    } catch (error) {
      if (hasBeenSeen && role === "owner" && !signal.aborted && error instanceof Refusal && error.status === 404) location.hash = "";
      throw error;
    }
  }));

  function showTab(key: string | null): void {
    const chosen = Math.max(0, tabs.findIndex(([each]) => each === key));
    const tabStatus = element("p", { className: "trouble", role: "status" });
    tabLife.abort();
    tabLife = new AbortController();
    anchors.forEach((anchor, i) => (anchor.ariaCurrent = i === chosen ? "page" : null));
    const contents = tabs[chosen]?.[2]({ name, role, status: tabStatus, signal: AbortSignal.any([signal, tabLife.signal]) }) ?? [];
    fill(panel, tabStatus, ...contents);
  }

  const head = element("div", { className: "bar" },
    element("span", { className: "name" }, element("h1", {}, name), summary.project),
    summary.state, summary.usage.cpu.view, summary.usage.memory.view, role === "owner" && summary.actions);
  return { name, showTab, view: element("div", {}, head, status, element("nav", { ariaLabel: "Views" }, ...anchors), panel) };
}
