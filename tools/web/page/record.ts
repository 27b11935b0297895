// The two tabs that read the sandbox's log: its commands, and the network's decisions.
import { call, pathOf, poll, type Sandbox } from "./api";
import { ask, button, code, element, fillIfChanged, note, row, table } from "./dom";
import type { Tab, TabContext } from "./tab";

const MAX_KEPT = 10000;
const MAX_SHOWN = 200;

interface Entry {
  kind: "started" | "exited" | "network";
  time_ms: number;
  session: number;
  status: number;
  text: string;
  end?: Entry;
}

/** Keeps the latest entries of one kind. A command gets the entry of its end. */
class Entries {
  readonly kept: Entry[] = [];
  private cursor = "";

  constructor(private readonly context: TabContext, private readonly kind: Entry["kind"]) {}

  async catchUp(): Promise<void> {
    for (let hasMore = true; hasMore && !this.context.signal.aborted; ) {
      const path = pathOf(this.context.name, `record${this.cursor && "?cursor="}${encodeURIComponent(this.cursor)}`);
      const page = await call<{ entries: Entry[]; cursor: string; has_more: boolean }>("GET", path);
      for (const entry of page.entries) this.add(entry);
      this.kept.splice(0, this.kept.length - MAX_KEPT);
      this.cursor = page.cursor;
      hasMore = page.has_more;
    }
  }

  private add(entry: Entry): void {
    if (entry.kind === this.kind) this.kept.push(entry);
    // Each boot counts its sessions anew.
    const start = entry.kind === "exited" && this.kept.findLast(({ session }) => session === entry.session);
    if (start) start.end ??= entry;
  }
}

function timeOf({ time_ms }: Entry): HTMLElement {
  return element("time", {}, new Date(time_ms).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" }));
}

/** A table of the newest entries whose text has what the user searches for. */
function searchable(entries: Entries, headings: string[], build: (entry: Entry) => HTMLElement): { views: HTMLElement[]; draw: () => void } {
  const body = element("tbody");
  const count = element("span", { className: "note", role: "status" });
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search", oninput: draw });

  function draw(): void {
    const wanted = search.value.trim().toLowerCase();
    const found = entries.kept.filter(({ text }) => text.toLowerCase().includes(wanted));
    const shown = found.slice(-MAX_SHOWN).reverse();
    fillIfChanged(count, [shown.length, entries.kept.length], () => [`${shown.length} of ${entries.kept.length}, newest first`]);
    fillIfChanged(body, shown, () => shown.map(build));
  }

  return { views: [element("div", { className: "bar" }, search, count), table(headings, body)], draw };
}

export const commandsTab: Tab = (context) => {
  const entries = new Entries(context, "started");
  const { views, draw } = searchable(entries, ["Started", "Command", "Status", "Took"], (entry) => {
    const { end } = entry;
    const status = end ? element("span", { className: `mark ${end.status ? "denied" : "running"}` }, `exit ${end.status}`) : "not ended";
    return row(timeOf(entry), code(entry.text.trim() || "shell"), status, end ? `${((end.time_ms - entry.time_ms) / 1000).toFixed(1)}\u00a0s` : "");
  });
  poll(context.signal, context.status, () => entries.catchUp().then(draw));
  return views;
};

export const networkTab: Tab = (context) => {
  const { name, role } = context;
  const entries = new Entries(context, "network");
  const denials = element("div");
  const { views, draw } = searchable(entries, ["Time", "Decision", "Host", "Reason"], (entry) => {
    // It begins with the broker's own time.
    const [, verdict = "", host = "", ...reason] = entry.text.split(" ");
    return row(timeOf(entry), element("span", { className: `mark ${verdict === "allow" ? "running" : "denied"}` }, verdict), code(host), reason.join(" "));
  });

  async function allow(rule: string): Promise<void> {
    if (!(await ask(`Allow ${rule}?`, "Allow", note("The guest chose this name. It can send there whatever it can read.")))) return;
    await call("POST", pathOf(name, "allow"), { rule });
    await refresh();
  }

  const refresh = poll(context.signal, context.status, async () => {
    const { denied } = await call<Sandbox>("GET", pathOf(name));
    fillIfChanged(denials, denied, () => [
      denied.length ? element("h2", {}, "Denied hosts") : note("No host waits for a decision. Only a sandbox with an allow-list has any."),
      ...denied.map((rule) => element("div", { className: "bar" }, code(rule),
        role === "owner" && Object.assign(button("Allow", () => allow(rule)), { ariaLabel: `Allow ${rule}` }))),
    ]);
    await entries.catchUp();
    draw();
  });
  return [denials, ...views];
};
